package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/sys"
)

// Run is a run's record, with the home that holds its files.
type Run struct {
	record.Run
	Home *Home `json:"-"`

	// runFileIsOlder means that this revision was reached from an earlier one's record.
	runFileIsOlder bool

	// UnpackedFormat is set while run.json gives a higher format only because the run is packed.
	UnpackedFormat int `json:"unpacked_format,omitempty" format:"2"`
}

var unsafeInID = regexp.MustCompile(`[^a-z0-9_]+`)

// Slug makes text safe as a file name, a job name and a command-line argument.
func Slug(name string) string {
	return strings.Trim(unsafeInID.ReplaceAllString(strings.ToLower(name), "-"), "-")
}

// NewID returns a fresh id for a run of that name.
func (h *Home) NewID(name string) string { return idStem(name) + "-" + h.Nonce()[:idSuffixLength] }

const idSuffixLength = 5

func idStem(name string) string {
	slug := Slug(name)
	slug = strings.TrimRight(slug[:min(len(slug), 32)], "-")
	if slug == "" {
		slug = "run"
	}
	return slug
}

// Add records a run. prepare fills in the first state, and may put files in the run's folders.
// The run exists once its run.json does, which is written last and after its index entry.
func (h *Home) Add(r *Run, env []string, prepare func(*record.State) error) error {
	return h.AddContext(context.Background(), r, env, prepare)
}

// AddContext is Add, but stops if ctx ends while it makes the workers' cells, and then leaves nothing.
func (h *Home) AddContext(ctx context.Context, r *Run, env []string, prepare func(*record.State) error) (err error) {
	r.Format, r.Protocol, r.Home = r.NeededFormat(), Protocol, h
	if err := h.FS.Mkdir(r.Path(), 0o700); err != nil {
		return err
	}
	published := false
	defer func() {
		if err != nil && !published {
			_ = r.Remove()
		}
	}()
	for _, dir := range []string{r.Path("workers"), r.Path("jobs"), r.Path("logs"), r.Path("journal"), r.Models(), r.Data("work")} {
		if err := MkdirAll(h.FS, dir); err != nil {
			return err
		}
	}
	for _, id := range r.Workers() {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if r.hasCellsOnDemand(id.Group) {
			continue
		}
		cell := r.Worker(id)
		if err := cell.lay(cell.dir, head{}); err != nil {
			return err
		}
	}
	if err := r.freezeEnv(env); err != nil {
		return err
	}
	state := r.State()
	if err := state.lay(state.dir, head{}); err != nil {
		return err
	}
	if _, err := state.Update(prepare); err != nil {
		return err
	}
	for _, dir := range []string{r.Path("workers"), r.Data(), h.Path("runs")} {
		if err := h.FS.SyncDir(dir); err != nil {
			return err
		}
	}
	if err := h.Activate(r.ID, 0); err != nil {
		return err
	}
	published, err = r.publish()
	return err
}

// Remove deletes a run and its models. The record goes first, so that no half of a run is seen.
func (r *Run) Remove() error {
	for _, path := range []string{r.Path("run.json"), r.Data(), r.Path()} {
		if err := r.Home.FS.Remove(path); err != nil {
			return err
		}
	}
	return r.Home.Retire(r.ID, 0)
}

// Run opens a run by its exact id, in its present revision. The error matches fs.ErrNotExist if there is none.
func (h *Home) Run(id string) (*Run, error) {
	r, err := h.readRecord(id, h.Path("runs", id, "run.json"))
	if err != nil {
		return nil, err
	}
	return r.current()
}

func (h *Home) readRecord(id, path string) (*Run, error) {
	r := &Run{Home: h}
	err := r.read(path)
	if err != nil && !errors.Is(err, errNotJSON) {
		return nil, err
	}
	if r.Format > RunFormat || r.Protocol > Protocol {
		return nil, fmt.Errorf("run %s %w", id, ErrNewer)
	} else if err != nil || r.ID != id || len(r.Spec.Groups) == 0 {
		return nil, &DamageError{Run: id, Err: fmt.Errorf("%s is %w: it is not a run's record", path, ErrDamaged)}
	}
	r.Format = cmp.Or(r.UnpackedFormat, r.Format)
	return r, nil
}

// Path names a file in the run's folder.
func (r *Run) Path(parts ...string) string {
	return join([]string{r.Home.Dir, "runs", r.ID}, parts)
}

// Data names a file among the run's large ones, which the storage setting can move.
func (r *Run) Data(parts ...string) string {
	if r.Config.Storage == "" {
		return join([]string{r.Home.Dir, "runs", r.ID, "data"}, parts)
	}
	return join([]string{r.Config.Storage, r.ID}, parts)
}

// Models names a file in the folder of models, optimizer states and inboxes.
func (r *Run) Models(parts ...string) string { return r.Data(append([]string{"models"}, parts...)...) }

// Scratch is the folder of one attempt's passing files.
func (r *Run) Scratch(id record.WorkerID, attempt int) string {
	return r.Data("work", fmt.Sprint(id, ".", attempt))
}

// Log is the file with one attempt's output.
func (r *Run) Log(id record.WorkerID, attempt int) string {
	return r.Path("logs", fmt.Sprint(id, ".", attempt, ".log"))
}

// StrategyLog is the file with the output of the user's strategy, wherever that has run.
func (r *Run) StrategyLog() string { return r.Path("logs", "strategy.log") }

// JobPath names a file in the folder of the run's nth job.
func (r *Run) JobPath(n int, parts ...string) string {
	return r.Path("jobs", fmt.Sprint(n), filepath.Join(parts...))
}

// JobLog is the file with what a job's agents, or its ferry, have to say.
func (r *Run) JobLog(n int) string { return r.JobPath(n, "job.log") }

// LogOf is JobLog for any job. The elements of an array have their files in the folder of the first.
func (r *Run) LogOf(job *record.Job) string {
	if job.Array == 0 {
		return r.JobLog(job.N)
	}
	return fmt.Sprint(r.JobLog(job.Array), ".", job.Element)
}

// Agent is the path of the run's copy of fedsub for this machine.
func (r *Run) Agent() string { return r.Home.Program(r.Build, r.Home.OtherArchitecture) }

// Env returns the environment that was frozen at submit.
func (r *Run) Env() ([]string, error) {
	data, err := r.Home.FS.ReadFile(r.Path("env"))
	return slices.DeleteFunc(strings.Split(string(data), "\x00"), func(s string) bool { return s == "" }), err
}

// State is the cell that ticks and closers share. Reading it fails with ErrRevised if it names another revision.
func (r *Run) State() Cell[record.State] {
	cell := NewCell[record.State](r.Home.System, r.Path("state"))
	cell.run, cell.accept = r.ID, r.checkRevision
	return cell
}

// Served reports whether a live ferry serves a remote job.
func (r *Run) Served(remote *record.Remote) bool {
	if remote.Ferry == (sys.Process{}) || r.Home.Gone(remote.Ferry) {
		return false
	}
	return r.Home.Now().Sub(remote.Beat) < r.Config.HeartbeatTimeout.D()/2
}

// Room returns an error if the run's disks are full, or lack room for a file of that size.
func (r *Run) Room(size int64) error {
	if free := r.Home.FS.Free(r.Data()); free < size {
		return fmt.Errorf("no room for a model in %s: %w", r.Data(), syscall.ENOSPC)
	}
	for _, dir := range []string{r.Path("jobs"), r.Data("work")} {
		probe := filepath.Join(dir, "."+r.Home.Nonce()+".tmp")
		err := r.Home.FS.Create(probe, make([]byte, 64<<10), 0o600)
		_ = r.Home.FS.Remove(probe)
		if sys.Full(err) {
			return fmt.Errorf("no room in %s: %w", filepath.Dir(dir), err)
		}
	}
	return nil
}
