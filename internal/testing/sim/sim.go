// Package sim runs the real tick, allocator, agent, ferry and round code in a simulated world, and
// checks fedsub's invariants after every step.
//
// A seed decides everything: the runs, who attends them, the quirks of the site, the order in which
// processes take their steps, and the faults. Processes are coroutines on a virtual clock, so a day
// passes in milliseconds and a seed replays exactly:
//
//	go test ./internal/testing/sim -run TestSeeds -seeds 20000
//	go test ./internal/testing/sim -run TestSeeds -seed 1234 -v
//
// Slurm, vast.ai, the filesystem, commands, weight files, supervisors and the ferries' SSH links
// are stand-ins. The file server never loses what it has accepted.
package sim

import (
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/sirupsen/logrus"
	"github.com/zeebo/xxh3"

	"github.com/fedsub/fedsub/internal/backend"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

// Rule is something that must hold in every world.
type Rule string

// The rules.
const (
	OneOwner    Rule = "a rank's command never runs beside itself"
	RunsOnce    Rule = "a finished command does not run again"
	Throttled   Rule = "no more workers run than max_parallel"
	OneRequest  Rule = "a job is requested once, and a rank has one rental"
	CommitsOnce Rule = "a round commits once"
	WholeModels Rule = "kept models are whole and exact"
	Budget      Rule = "the meter stays within the budget"
	Scancel     Rule = "a scancel is never undone"
	GoodGuest   Rule = "squeue is called sparingly"
	Ends        Rule = "every run ends"
	EndsRightly Rule = "a run ends for a true reason"
	NothingLeft Rule = "nothing is left behind"
	NoPanic     Rule = "nothing panics"
)

// Violation is the first rule that a world saw broken.
type Violation struct {
	Rule Rule
	At   time.Duration
	Text string
}

func (v *Violation) Error() string { return fmt.Sprintf("%s: at %s, %s", v.Rule, v.At, v.Text) }

// Options change how a world is run.
type Options struct {
	// Trace, if set, gets every event, and Files adds every change to a file.
	Trace io.Writer
	Files bool
	// Sabotage breaks a seam, to show that the checks notice.
	Sabotage Sabotage
}

// Sabotage wraps what every process is given. A nil field wraps nothing.
type Sabotage struct {
	FS      func(sys.FS) sys.FS
	Backend func(backend.Backend) backend.Backend
}

func (s Sabotage) fs(f sys.FS) sys.FS {
	if s.FS != nil {
		return s.FS(f)
	}
	return f
}

func (s Sabotage) backend(b backend.Backend) backend.Backend {
	if s.Backend != nil {
		return s.Backend(b)
	}
	return b
}

// Report tells how a world went.
type Report struct {
	Violation *Violation
	// Fingerprint sums up every change to a file, with its time, author and bytes.
	Fingerprint uint64
	Steps       int
	// Endings are the phases in which the runs were left.
	Endings []record.Phase
}

type world struct {
	scheduler
	weather  weather
	faults   []func()
	sabotage Sabotage
	trace    io.Writer
	files    bool
	log      *logrus.Logger

	config            spec.Config
	disk              *disk
	home              *store.Home // on the true disk
	flocks            map[string]*process
	login, otherLogin *host
	cluster           *cluster
	market            *market
	boxes             map[string]*box

	processes []*process
	agents    map[*process][]*process // by supervisor
	commands  []*command
	runs      []*run

	fingerprint uint64
	names       map[string]bool // of all jobs ever requested
	queries     []query
	metered     time.Duration
}

// Run lives through the world of one seed.
func Run(seed uint64, options Options) Report {
	w := newWorld(seed, options)
	defer w.shutDown()
	w.drawWeather()
	w.config.Slurm.MaxJobs, w.config.LockDir = pick(&w.scheduler, 100, 100, 100, 2), pick(&w.scheduler, "", "", "/team")
	w.build()
	w.brew()
	w.live()
	w.after(time.Hour, w.watchProgress)
	w.run(patience)
	if w.violation == nil {
		w.audit()
	}
	report := Report{Violation: w.violation, Fingerprint: w.fingerprint, Steps: w.steps}
	for _, r := range w.runs {
		if s := r.state.Value; s != nil {
			report.Endings = append(report.Endings, s.Phase)
		}
		if w.violation != nil {
			w.dump(r)
		}
	}
	return report
}

func newWorld(seed uint64, options Options) *world {
	w := &world{
		sabotage: options.Sabotage, trace: options.Trace, files: options.Files, config: spec.DefaultConfig(),
		flocks: map[string]*process{}, agents: map[*process][]*process{}, names: map[string]bool{},
		boxes: map[string]*box{ownHost: {up: true}},
		log:   &logrus.Logger{Out: io.Discard, Formatter: &logrus.TextFormatter{}, Hooks: logrus.LevelHooks{}},
	}
	w.rng, w.check = rand.New(rand.NewPCG(seed, 0x9e3779b97f4a7c15)), w.inspect
	w.config.Vast.Lease, w.config.Hosts = spec.Duration(8*time.Minute), []spec.Host{{Name: ownHost, SSH: ownHost, Slots: 2}}
	if w.trace != nil {
		w.log.Level = logrus.DebugLevel
		w.log.AddHook(traceHook{w})
	}
	return w
}

// build makes the site, and a home on it.
func (w *world) build() {
	w.disk, w.cluster, w.market = newDisk(&w.scheduler), &cluster{w: w}, &market{w: w}
	w.login, w.otherLogin = w.newHost("login"), w.newHost("gate")
	for _, name := range []string{"ash", "elm", "fir", "oak"} {
		w.cluster.nodes = append(w.cluster.nodes, &node{host: w.newHost(name)})
	}
	var err error
	w.home, err = store.Create(sys.System{FS: w.disk, Clock: stillClock{}, Nonce: w.nonce}, homeDir)
	if err == nil {
		err = w.disk.Create(firstFile, blend("first"), 0o600)
	}
	if err != nil {
		panic(err)
	}
}

func (w *world) mix(text string) {
	w.fingerprint = xxh3.HashStringSeed(text, w.fingerprint^uint64(w.now))
}

// note records a change to a file.
func (w *world) note(p *process, op, path string, err error) {
	w.fingerprint += uint64(p.pid)
	w.mix(path)
	if w.files {
		w.logf("%s: %s %s: %v", p, op, strings.TrimPrefix(path, homeDir), err)
	}
}
