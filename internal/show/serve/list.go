package serve

import (
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"slices"

	"github.com/fedsub/fedsub/internal/show/metrics"
	"github.com/fedsub/fedsub/internal/show/report"
	"github.com/fedsub/fedsub/internal/show/view"
)

// endedShown is how many ended runs the list has, unless all are asked for. It has the rest of their sweeps too.
const endedShown = 50

// index answers with the list of runs.
func (s *Server) index(w http.ResponseWriter, r *http.Request) error {
	listed, err := metrics.List(s.home)
	if err != nil {
		return err
	}
	query := r.URL.Query()
	page := report.Index{Choice: report.Choice{
		Find: query.Get("find"), State: query.Get("state"), Sort: query.Get("sort"), Reverse: query.Has("reverse"), All: query.Has("all"),
	}}
	var summarizer view.Summarizer
	ended := 0
	for _, entry := range listed {
		isOlder := !entry.Active && ended >= endedShown && !page.Choice.All
		inShownSweep := func(shown view.Summary) bool { return len(shown.Sweep) > 0 && view.MayShareSweep(shown.ID, entry.ID) }
		if isOlder && !slices.ContainsFunc(page.Runs, inShownSweep) {
			page.Older++
			continue
		}
		summary, err := s.summarize(&summarizer, entry.ID)
		switch {
		case errors.Is(err, fs.ErrNotExist): // it is being submitted or removed
		case err != nil:
			page.Unread = append(page.Unread, fmt.Errorf("run %s cannot be read: %w", entry.ID, err))
		case !page.Choice.Admits(summary):
		case isOlder && !slices.ContainsFunc(page.Runs, func(shown view.Summary) bool { return shown.Submission == summary.Submission }):
			page.Older++
		default:
			page.Runs = append(page.Runs, summary)
			if !entry.Active {
				ended++
			}
		}
	}
	page.Unread = append(page.Unread, summarizer.Problems...)
	w.Header().Set("Content-Type", htmlType)
	_ = page.WritePage(w) // only a closed connection fails it
	return nil
}

func (s *Server) summarize(summarizer *view.Summarizer, id string) (view.Summary, error) {
	run, err := s.home.Run(id)
	if err != nil {
		return view.Summary{}, err
	}
	return summarizer.Summarize(run)
}
