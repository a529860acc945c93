package view

import (
	"io"

	"github.com/fedsub/fedsub/internal/show/tty"
	"github.com/fedsub/fedsub/internal/store"
)

// Display shows the watched runs: redrawn in place on a terminal, and elsewhere as one line for each event.
type Display struct {
	*RunsWatcher
	// Screen is nil unless the output is redrawn. Whatever else is written there must go through it.
	Screen *tty.Screen
	// Tell, if set, takes the events in place of the output, and nothing is drawn.
	Tell func(Item)

	out io.Writer
}

// NewDisplay shows at least one run.
func NewDisplay(runs []*store.Run, out io.Writer) *Display {
	d := &Display{RunsWatcher: WatchRuns(runs), out: out}
	if tty.Detect(out).Live {
		d.Screen = tty.NewScreen(out)
	}
	return d
}

// Show looks at the runs and shows what it finds. It returns what kept it from reading one.
func (d *Display) Show() error {
	news, err := d.Look()
	style := tty.Detect(d.out)
	if d.Screen != nil && d.Tell == nil {
		d.Screen.Draw(d.Frame(style))
		return err
	}
	for _, item := range news {
		switch {
		case d.Tell != nil:
			d.Tell(item)
		case len(d.runs) > 1:
			_ = style.Print(d.out, item.Line(item.Run))
		default:
			_ = style.Print(d.out, item.Line(""))
		}
	}
	return err
}

// Leave takes the frame away and prints lines that stay.
func (d *Display) Leave(lines []tty.Line) error {
	if d.Screen != nil && d.Tell == nil {
		d.Screen.Draw(nil)
	}
	return tty.Detect(d.out).Print(d.out, lines...)
}
