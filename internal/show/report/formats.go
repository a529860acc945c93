package report

import (
	"io"
	"strings"
)

// Format is one way to write a report.
type Format struct {
	Name, Extension, MediaType string
	Write                      func(*Report, io.Writer) error
	// Compare is nil for a format that holds only one run.
	Compare func(*Comparison, io.Writer) error
}

// Formats lists them all. Where one extension ends another, the longer comes first. Of two with
// the same, a file's name picks the first.
func Formats() []Format {
	const csvType = "text/csv; charset=utf-8"
	return []Format{
		{
			"html", ".html", "text/html; charset=utf-8",
			func(r *Report, w io.Writer) error { return r.WritePage(w, false) },
			func(c *Comparison, w io.Writer) error { return c.WritePage(w, false) },
		},
		{"csv", ".csv", csvType, (*Report).writeCSV, (*Comparison).writeCSV},
		{"attempts", ".csv", csvType, (*Report).writeAttempts, nil},
		{"clients", ".csv", csvType, (*Report).writeClients, nil},
		{"summary", ".csv", csvType, func(r *Report, w io.Writer) error { return compare(r).writeSummary(w) }, (*Comparison).writeSummary},
		{"trace", ".trace.json", "application/json", (*Report).writeTrace, nil},
		{"json", ".json", "application/json", (*Report).writeJSON, (*Comparison).writeJSON},
	}
}

// Named returns the format with that name.
func Named(name string) (Format, bool) {
	for _, f := range Formats() {
		if f.Name == name {
			return f, true
		}
	}
	return Format{}, false
}

// ForFile returns the format that a file's name asks for.
func ForFile(path string) (Format, bool) {
	path = "." + strings.ToLower(path[strings.LastIndexByte(path, '/')+1:])
	for _, f := range Formats() {
		if strings.HasSuffix(path, f.Extension) || strings.HasSuffix(path, "."+f.Name) {
			return f, true
		}
	}
	return Format{}, false
}
