package serve

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/metrics"
	"github.com/fedsub/fedsub/internal/show/report"
	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/store"
)

const htmlType = "text/html; charset=utf-8"

// notFound says what an address names that does not exist.
type notFound string

func (text notFound) Error() string { return string(text) }

// handler answers with its error, if it has one.
type handler func(http.ResponseWriter, *http.Request) error

func (h handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	err := h(w, r)
	if err == nil {
		return
	}
	status, title := http.StatusInternalServerError, "This cannot be shown"
	if _, isMissing := errors.AsType[notFound](err); isMissing {
		status, title = http.StatusNotFound, "Not found"
	}
	if !wantsPage(r) {
		http.Error(w, err.Error(), status)
		return
	}
	w.Header().Set("Content-Type", htmlType)
	w.WriteHeader(status)
	_ = report.WriteProblem(w, title, err.Error()) // only a closed connection fails it
}

// wantsPage tells a person's browser from a program, and from a page that brings itself up to date.
func wantsPage(r *http.Request) bool { return strings.Contains(r.Header.Get("Accept"), "text/html") }

func noSuchPage(http.ResponseWriter, *http.Request) error { return notFound("There is no such page.") }

func (s *Server) openRun(id string) (*store.Run, error) {
	missing := notFound(fmt.Sprintf("There is no run with the id %q. It may have been removed, or belong to another FEDSUB_HOME.", id))
	if id == "" || id != store.Slug(id) {
		return nil, missing
	}
	run, err := s.home.Run(id)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, missing
	}
	return run, err
}

// inTurn reads journals once no other request does.
func inTurn[T any](s *Server, r *http.Request, read func() (T, error)) (result T, err error) {
	select {
	case s.reading <- struct{}{}:
		defer func() { <-s.reading }()
		return read()
	case <-r.Context().Done():
		return result, r.Context().Err()
	}
}

// chosenFormat returns the format that the address ends in. Without one, the answer is a live page.
func chosenFormat(r *http.Request) (format report.Format, isFile bool, err error) {
	name := r.PathValue("format")
	format, isFile = report.Named(name)
	if name != "" && !isFile {
		err = notFound(fmt.Sprintf("There is no format %q.", name))
	}
	return format, isFile, err
}

func offerToSave(w http.ResponseWriter, stem string, format report.Format) {
	w.Header().Set("Content-Type", format.MediaType)
	w.Header().Set("Content-Disposition", fmt.Sprintf("attachment; filename=%q", stem+format.Extension))
}

// run answers with a run's live page, or with its report as a file to save.
func (s *Server) run(w http.ResponseWriter, r *http.Request) error {
	format, isFile, err := chosenFormat(r)
	if err != nil {
		return err
	}
	run, err := s.openRun(r.PathValue("id"))
	if err != nil {
		return err
	}
	found, err := inTurn(s, r, func() (*report.Report, error) { return report.Read(run) })
	if err != nil {
		return err
	}
	if isFile {
		offerToSave(w, run.ID, format)
		_ = format.Write(found, w)
	} else {
		w.Header().Set("Content-Type", htmlType)
		_ = found.WritePage(w, true)
	}
	return nil
}

// compare answers as run does, for several runs side by side.
func (s *Server) compare(w http.ResponseWriter, r *http.Request) error {
	format, isFile, err := chosenFormat(r)
	if err != nil {
		return err
	}
	if isFile && format.Compare == nil {
		return notFound(fmt.Sprintf("The format %s holds only one run.", format.Name))
	}
	runs, err := s.chosenRuns(r)
	if err != nil {
		return err
	}
	comparison, err := inTurn(s, r, func() (*report.Comparison, error) { return report.Compare(runs) })
	if err != nil {
		return err
	}
	_ = comparison.RankBy(r.URL.Query().Get("sort")) // the page says what it is ranked by
	if isFile {
		offerToSave(w, comparison.FileStem(), format)
		_ = format.Compare(comparison, w)
	} else {
		w.Header().Set("Content-Type", htmlType)
		_ = comparison.WritePage(w, true)
	}
	return nil
}

// chosenRuns opens each ?run=ID, and the whole sweep of each ?sweep=ID.
func (s *Server) chosenRuns(r *http.Request) (runs []*store.Run, err error) {
	query := r.URL.Query()
	for _, id := range slices.Concat(query["sweep"], query["run"]) {
		run, err := s.openRun(id)
		if err != nil {
			return nil, err
		}
		runs = append(runs, run)
	}
	if len(runs) == 0 {
		return nil, notFound("No runs were chosen. Tick those that you want to compare in the list.")
	}
	others, unread, err := view.RestOfSweeps(s.home, runs[:len(query["sweep"])])
	runs = append(runs, others...)
	slices.SortFunc(runs, func(a, b *store.Run) int { return strings.Compare(a.ID, b.ID) })
	runs = slices.CompactFunc(runs, func(a, b *store.Run) bool { return a.ID == b.ID })
	return runs, errors.Join(append(unread, err)...)
}

// log answers with the whole log of an attempt, as plain text.
func (s *Server) log(w http.ResponseWriter, r *http.Request) error {
	run, err := s.openRun(r.PathValue("id"))
	if err != nil {
		return err
	}
	workers := slices.DeleteFunc(run.Workers(), func(id record.WorkerID) bool { return id.String() != r.PathValue("worker") })
	attempt, _ := strconv.Atoi(r.PathValue("attempt"))
	missing := notFound(fmt.Sprintf("Run %s has no such worker or attempt.", run.ID))
	if len(workers) == 0 || attempt < 1 {
		return missing
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	found, err := view.Logs{Run: run, Workers: workers, Attempt: attempt, Tail: -1}.Print(r.Context(), w)
	if err == nil && !found {
		return missing
	}
	return err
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
