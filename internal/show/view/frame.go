package view

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/fedsub/fedsub/internal/backend/rental/money"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/tty"
)

// frame lays out one run. It is pure.
type frame struct {
	*Status
	style tty.Style
	now   time.Time
}

// Page lays out a status that is printed once. On a terminal, many workers are summarised.
func (s *Status) Page(style tty.Style, now time.Time) []tty.Line {
	f := frame{s, style, now}
	room := 0
	if style.Height > 0 {
		room = max(style.Height-10, 20)
	}
	return sections(slices.Concat(f.title(), f.gauges(4), f.notes(0)), f.workers(room), s.failureLines(style, true), f.closing())
}

// Frame lays out a status that is redrawn, and so must fit the terminal.
func (s *Status) Frame(style tty.Style, now time.Time) []tty.Line {
	f := frame{s, style, now}
	height := max(style.Height-1, 1)
	top := slices.Concat(f.title(), f.gauges(min(height/8, 3)), f.notes(3))
	room := height - len(top) - 1
	var failure []tty.Line
	if len(s.Failures) > 0 && room >= 8 {
		failure = s.Failures[0].lines(style, min(room/2-2, 5), false)
		room -= len(failure) + 1
	}
	lines := top
	if room > 0 {
		lines = sections(top, f.workers(room), failure)
	}
	for i := range lines {
		lines[i] = style.Cut(lines[i], style.Width)
	}
	return lines[:min(len(lines), height)]
}

// sections puts a blank line between those that are not empty.
func sections(parts ...[]tty.Line) (lines []tty.Line) {
	for _, part := range parts {
		if len(lines) > 0 && len(part) > 0 {
			lines = append(lines, nil)
		}
		lines = append(lines, part...)
	}
	return lines
}

func (f frame) dot() string { return f.style.Pick(" · ", ", ") }

func (f frame) title() []tty.Line {
	end := f.now
	if f.State.Ended() {
		end = f.Ended
	}
	age := "submitted " + Span(f.now.Sub(f.Created)) + " ago"
	if !f.Started.IsZero() {
		age = Span(end.Sub(f.Started))
	}
	title := tty.Join("  ", tty.Bold.Text(f.ID), tty.Plain.Text(nameBeyondID(f.ID, f.Name)), tty.Join(f.dot(), phaseText(f.State), tty.Dim.Text(f.Backend), tty.Dim.Text(age)))
	return []tty.Line{f.style.Cut(title, f.style.Width)}
}

// gauges are the lines with a label, a picture and figures: the rounds, some metrics and the spend.
func (f frame) gauges(metrics int) (lines []tty.Line) {
	width := 0 // a pipe gets no bars, and a narrow terminal keeps its room for the figures
	if f.style.Width >= 60 {
		figures := 56
		if f.Budget > 0 {
			figures = 73
		}
		width = min(max(f.style.Width-figures, 10), 30)
	}
	var rows [][3]tty.Line
	if f.Rounds > 0 {
		rows = append(rows, [3]tty.Line{tty.Plain.Text("round"), bar(f.style, phaseColour(f.State), float64(f.Round)/float64(f.Rounds), width), f.roundFigures()})
	}
	names := f.metricNames()
	for _, name := range names[:min(len(names), metrics)] {
		rows = append(rows, [3]tty.Line{f.style.Cut(tty.Plain.Text(name), 16), tty.Blue.Text(sparkline(f.style, f.Series[name], width)), tty.Bold.Text(Number(record.WithNaN(f.Metrics, f.NaN)[name]))})
	}
	if f.Goodput != nil && metrics > 1 {
		rows = append(rows, [3]tty.Line{tty.Plain.Text("goodput"), bar(f.style, tty.Blue, *f.Goodput, width), f.goodputFigures()})
	}
	if f.Epsilon != nil {
		rows = append(rows, f.privacyGauge(width))
	}
	if f.Budget > 0 {
		colour := tty.Green
		if f.Left < f.Budget/5 {
			colour = tty.Yellow
		}
		label := "spend"
		if f.Pretend {
			label = "pretend spend"
		}
		rows = append(rows, [3]tty.Line{tty.Plain.Text(label), bar(f.style, colour, (f.Budget-f.Left)/f.Budget, width), f.spendFigures()})
	}
	labels := 0
	for _, row := range rows {
		labels = max(labels, row[0].Width())
	}
	for _, row := range rows {
		lines = append(lines, f.style.Cut(tty.Join("  ", row[0].Pad(labels), row[1].Pad(width), row[2]), f.style.Width))
	}
	return lines
}

func (s *Status) metricNames() []string {
	return ByImportance(&s.Spec, slices.Collect(maps.Keys(record.WithNaN(s.Metrics, s.NaN))), s.Scored)
}

func (f frame) roundFigures() tty.Line {
	parts := []tty.Line{tty.Bold.Text(fmt.Sprintf("%d/%d", f.Round, f.Rounds))}
	if f.SecondsLeft > 0 {
		parts = append(parts, tty.Plain.Text("about "+Span(max(seconds(f.SecondsLeft), time.Second))+" left"))
	}
	if f.Selected > 0 && !f.Started.IsZero() {
		parts = append(parts, tty.Plain.Text(fmt.Sprintf("%d of %d reported", f.Reported, f.Selected)))
	}
	return tty.Join(f.dot(), parts...)
}

func (f frame) goodputFigures() tty.Line {
	parts := []tty.Line{tty.Bold.Text(fmt.Sprintf("%.0f%%", 100**f.Goodput))}
	if f.Sent+f.Received > 0 {
		parts = append(parts, tty.Plain.Text(humanize.Bytes(uint64(f.Sent))+" sent"), tty.Plain.Text(humanize.Bytes(uint64(f.Received))+" received"))
	}
	if f.Dropped > 0 {
		parts = append(parts, tty.Plain.Text(Count(f.Dropped, "task")+" too late"))
	}
	return tty.Join(f.dot(), parts...)
}

func (f frame) privacyGauge(width int) [3]tty.Line {
	rule := f.Spec.Federate.Privacy
	figures, picture := tty.Bold.Text(fmt.Sprintf("%.4g", *f.Epsilon)), tty.Plain.Text("")
	if rule.MaxEpsilon > 0 {
		figures = tty.Join("", figures, tty.Plain.Text(fmt.Sprintf(" of %g", rule.MaxEpsilon)))
		picture = bar(f.style, tty.Green, min(*f.Epsilon/rule.MaxEpsilon, 1), width)
	}
	return [3]tty.Line{tty.Plain.Text("epsilon"), picture, tty.Join(f.dot(), figures, tty.Plain.Text(fmt.Sprintf("delta %g", rule.Delta)))}
}

func (f frame) spendFigures() tty.Line {
	parts := []tty.Line{tty.Join("", tty.Bold.Text(money.Dollars(f.Cost)), tty.Plain.Text(" of "+money.Dollars(f.Budget)))}
	left := money.Dollars(f.Left) + " left"
	if f.Rate > 0 {
		parts = append(parts, tty.Plain.Text(money.Dollars(f.Rate)+"/h"))
		left += " (" + Span(seconds(f.Left/f.Rate*3600)) + ")"
	}
	parts = append(parts, tty.Plain.Text(left))
	if f.Reserved > 0 {
		parts = append(parts, tty.Plain.Text(money.Dollars(f.Reserved)+" reserved"))
	}
	return tty.Join(f.dot(), parts...)
}

// notes say in words what is out of the ordinary, each in at most so many lines.
func (f frame) notes(most int) (lines []tty.Line) {
	add := func(colour tty.Colour, text string) {
		lines = append(lines, f.style.Wrap(colour, text, f.style.Width, most)...)
	}
	if len(f.Spec.Sweep) > 0 {
		add(tty.Blue, "sweep: "+strings.Join(sweepValues(f.Spec.Sweep), " "))
	}
	if f.Fork != nil {
		add(tty.Blue, f.Fork.String())
	}
	if len(f.Changes) > 0 {
		add(tty.Blue, "changed on resume: "+record.DescribeChanges(f.Changes))
	}
	// The reason of a run that goes on is one worker's, which the table gives.
	reason := f.Reason
	for _, trouble := range f.Troubles {
		reason = strings.Trim(strings.Replace(reason, trouble, "", 1), "; ")
	}
	if f.State == record.Errored || f.State == record.Aborted {
		add(phaseColour(f.State), reason)
	}
	if f.Unchanged != "" && !slices.Contains(f.Troubles, f.Unchanged) {
		add(tty.Red, f.Unchanged)
	}
	if f.Stopped != "" {
		add(tty.Blue, "training has stopped: "+f.Stopped)
	}
	if f.GoodputAdvice != "" {
		add(tty.Yellow, f.GoodputAdvice)
	}
	if f.Cleaning && len(f.Jobs) > 0 {
		add(tty.Yellow, "cleaning up: "+Count(len(f.Jobs), "job")+" yet to be confirmed gone")
	} else if f.Cleaning {
		add(tty.Yellow, "cleaning up")
	}
	for _, trouble := range f.Troubles {
		add(tty.Red, "trouble: "+trouble)
	}
	if f.OverdueNote != "" {
		add(tty.Yellow, f.OverdueNote)
	}
	if note := f.Code.changeNote(); note != "" {
		add(tty.Yellow, note)
	}
	if f.Fallback != "" {
		add(tty.Yellow, f.Fallback)
	}
	return lines
}

// Advice says how to go on with a run that ended early, unless its reason does.
func (s *Status) Advice() string {
	endedEarly := s.State == record.Errored || s.State == record.Aborted
	if !endedEarly || strings.Contains(s.Reason, "fedsub resume") {
		return ""
	}
	return "`fedsub resume " + s.ID + "` runs what is left, with the same spec"
}

// closing is never cut, so that its command and paths can be copied.
func (f frame) closing() (lines []tty.Line) {
	if advice := f.Advice(); advice != "" {
		lines = append(lines, tty.Dim.Text(advice))
	}
	if f.Model != "" {
		lines = append(lines, tty.Join("  ", tty.Dim.Text("model"), tty.Plain.Text(cmp.Or(f.Output, f.Model))))
	} else if f.Round > 0 && f.State.Ended() {
		lines = append(lines, tty.Join("  ", tty.Dim.Text("model"), tty.Plain.Text("removed by fedsub gc")))
	}
	if best := f.BestModel; best != "" {
		if best == f.Model {
			best = "the same"
		}
		lines = append(lines, tty.Join("  ", tty.Dim.Text("best "), tty.Plain.Text(best)))
	}
	return append(lines, f.Code.lines()...)
}

// failureLines shows each failure with the end of its log. Where the run's reason stands beside
// them, they do not repeat it.
func (s *Status) failureLines(style tty.Style, besideReason bool) (lines []tty.Line) {
	for _, failure := range s.Failures {
		lines = sections(lines, failure.lines(style, tailLines, besideReason && s.State == record.Errored && strings.Contains(s.Reason, failure.Reason)))
	}
	return lines
}

func (f Failure) lines(style tty.Style, tail int, said bool) []tty.Line {
	reason := withCode(f.Reason, f.ExitCode, true)
	if said {
		reason = strings.TrimSpace(strings.TrimPrefix(reason, f.Reason))
	}
	lines := []tty.Line{tty.Join(" ", tty.Red.Text(f.What+":"), tty.Plain.Text(reason))}
	for _, line := range last(f.Tail, tail) {
		lines = append(lines, tty.Join("", tty.Dim.Text(style.Pick("  │ ", "  | ")), tty.Plain.Text(line)))
	}
	if len(f.Tail) == 0 {
		return append(lines, tty.Dim.Text("  its log is empty"))
	}
	return append(lines, tty.Dim.Text("  log: "+f.Log))
}
