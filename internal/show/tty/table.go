package tty

import "slices"

// Gap is the space between two columns.
const Gap = 2

// Header returns the first row of a table.
func Header(names ...string) (row []Line) {
	for _, name := range names {
		row = append(row, Dim.Text(name))
	}
	return row
}

// Table aligns rows, of which the first is the header. A column without a value is left out. Where
// the output is narrow the last column is cut, and then columns go from the right.
func (s Style) Table(rows [][]Line) []Line {
	const leastUseful = 10
	widths := make([]int, len(rows[0]))
	for _, row := range rows[1:] {
		for i, cell := range row {
			if width := cell.Width(); width > 0 {
				widths[i] = max(widths[i], width, rows[0][i].Width())
			}
		}
	}
	used := 0
	for i, width := range widths {
		if s.Width > 0 && used > 0 && used+min(width, leastUseful) > s.Width {
			clear(widths[i:])
			break
		} else if width > 0 {
			used += width + Gap
		}
	}
	lines := make([]Line, len(rows))
	for n, row := range rows {
		var line Line
		owed := 0 // padding is only written before a cell that has text
		for i, cell := range row {
			if widths[i] > 0 && !cell.empty() {
				line, owed = slices.Concat(line, Spaces(owed), cell), -cell.Width()
			}
			if widths[i] > 0 {
				owed += widths[i] + Gap
			}
		}
		lines[n] = s.Cut(line, s.Width)
	}
	return lines
}
