package serve

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"

	"github.com/fedsub/fedsub/internal/show/metrics"
	"github.com/fedsub/fedsub/internal/show/report"
	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/store"
)

const (
	htmlType = "text/html; charset=utf-8"
	// endedShown is how many ended runs the list has, unless all are asked for.
	endedShown = 50
)

var errNotFound = errors.New("there is no such run or format")

// handler answers with its error, if it has one.
type handler func(http.ResponseWriter, *http.Request) error

func (h handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := h(w, r); errors.Is(err, errNotFound) {
		http.Error(w, err.Error(), http.StatusNotFound)
	} else if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
	}
}

func (s *Server) index(w http.ResponseWriter, r *http.Request) error {
	runs, err := metrics.List(s.home)
	if err != nil {
		return err
	}
	var page report.Index
	ended, all := 0, r.URL.Query().Has("all")
	for _, listed := range runs {
		if !listed.Active {
			ended++
			if ended > endedShown && !all {
				page.Older++
				continue
			}
		}
		if status, err := s.status(listed.ID); err == nil {
			page.Runs = append(page.Runs, status)
		} else if !errors.Is(err, fs.ErrNotExist) { // it is being submitted or removed
			page.Unread = append(page.Unread, err)
		}
	}
	w.Header().Set("Content-Type", htmlType)
	_ = page.WritePage(w) // only a closed connection fails it
	return nil
}

func (s *Server) status(id string) (*view.Status, error) {
	run, err := s.home.Run(id)
	if err != nil {
		return nil, err
	}
	return view.Read(run)
}

// run answers with a run's live page, or with its report as a file to save.
func (s *Server) run(w http.ResponseWriter, r *http.Request) error {
	id, name := r.PathValue("id"), r.PathValue("format")
	format, save := report.Named(name)
	unknownFormat := name != "" && !save
	if id != store.Slug(id) || unknownFormat {
		return errNotFound
	}
	run, err := s.home.Run(id)
	if errors.Is(err, fs.ErrNotExist) {
		return errNotFound
	} else if err != nil {
		return err
	}
	select {
	case s.reading <- struct{}{}:
	case <-r.Context().Done():
		return nil
	}
	found, err := report.Read(run)
	<-s.reading
	if err != nil {
		return err
	}
	if save {
		w.Header().Set("Content-Type", format.MediaType)
		w.Header().Set("Content-Disposition", fmt.Sprintf("attachment; filename=%q", id+format.Extension))
		_ = format.Write(found, w)
	} else {
		w.Header().Set("Content-Type", htmlType)
		_ = found.WritePage(w, true)
	}
	return nil
}

func (s *Server) discovery(w http.ResponseWriter, _ *http.Request) error {
	targets, err := metrics.Discover(s.home)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(targets)
	return nil
}
