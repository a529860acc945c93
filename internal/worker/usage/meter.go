package usage

import (
	"context"
	"math"
	"os"
	"sync"
	"time"

	"github.com/fedsub/fedsub/internal/sys/orphans"
)

// Options say what a Meter measures, and where its figures go.
type Options struct {
	File  string
	Asked Asked
	// Env is the command's environment. It finds the vendor's tool, and names the worker's cards.
	Env []string
	// GPUs means that the worker has some.
	GPUs bool
	// Mark is an entry of Env that no other attempt has. The tasks of the command's srun are known by it.
	Mark string
}

// Meter measures one attempt, whose command may start many times. Only one may run in a process at a time,
// since that process's orphans are counted as the command's.
type Meter struct {
	options Options
	// stop ends the sampling. It is nil before the first start, and after Finish.
	stop     context.CancelFunc
	sampling sync.WaitGroup
	start    time.Time
	// orphansBefore is what this process's orphans had used when the command first started.
	orphansBefore time.Duration

	mu sync.Mutex
	// command is the pid of the running command, or zero.
	command int
	// endedCPU is the time of the commands that have ended, and of all that they waited for.
	endedCPU time.Duration
	// stepsCPU is the time of the tasks that the command has started on this node through srun.
	stepsCPU time.Duration
	// cpu and peakBytes are the most that any sample has found.
	cpu       time.Duration
	peakBytes int64
	gpus      gpuTally
}

// NewMeter returns a meter that does nothing until a command starts.
func NewMeter(options Options) *Meter { return &Meter{options: options} }

// Started implements command.Meter. It must not be called beside Finish.
func (m *Meter) Started(pid int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.command = pid
	if !m.start.IsZero() {
		return
	}
	m.start, m.orphansBefore = time.Now(), orphans.ReapedCPU()
	var ctx context.Context
	ctx, m.stop = context.WithCancel(context.Background())
	m.sampling.Go(func() { m.sampleProcesses(ctx) })
	if m.options.GPUs {
		m.sampling.Go(func() { m.sampleGPUs(ctx) })
	}
}

// Ended implements command.Meter.
func (m *Meter) Ended(state *os.ProcessState) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.command = 0
	m.endedCPU += state.UserTime() + state.SystemTime()
	m.peakBytes = max(m.peakBytes, peakOfEnded(state))
}

// Finish stops measuring, and saves the last figures. It may be called again.
func (m *Meter) Finish() {
	if m.stop == nil {
		return
	}
	age := time.Since(m.start)
	m.stop()
	m.stop = nil
	m.sampling.Wait()
	if age >= Shortest {
		m.save(age)
	}
}

func (m *Meter) sampleProcesses(ctx context.Context) {
	tree := newTree(m.options.Mark)
	var saved time.Time
	// The first sample comes early, so that every attempt that is measured has had one.
	for pause := Shortest / 2; canSample && sleep(ctx, pause); {
		began := time.Now()
		m.sampleOnce(tree)
		cost, age := time.Since(began), time.Since(m.start)
		if age >= Shortest && time.Since(saved) >= SavePause(age) {
			m.save(age)
			saved = time.Now()
		}
		// Reading the pages of very large processes is slow, and may take no more than a fiftieth of a core.
		pause = min(max(age/10, time.Second), 10*time.Second)
		pause = max(pause, min(50*cost, time.Minute))
	}
}

// sampleOnce takes the time of ended processes before that of live ones. One that ends in between is
// then missed until the next sample, and never counted twice.
func (m *Meter) sampleOnce(tree *tree) {
	m.mu.Lock()
	command, ended, peak := m.command, m.cpuOfEnded(), m.peakBytes
	m.mu.Unlock()
	roots := orphans.Processes()
	if command != 0 {
		roots = append(roots, command)
	}
	live, peak := tree.sample(roots, peak)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stepsCPU = tree.stepsCPU()
	m.cpu, m.peakBytes = max(m.cpu, ended+live), max(m.peakBytes, peak)
}

// cpuOfEnded needs the lock.
func (m *Meter) cpuOfEnded() time.Duration { return m.endedCPU + orphans.ReapedCPU() - m.orphansBefore }

func (m *Meter) save(age time.Duration) {
	m.mu.Lock()
	cpu := max(m.cpu, m.cpuOfEnded()) + m.stepsCPU
	figures := Figures{
		Seconds: rounded(age.Seconds()), CPUSeconds: rounded(cpu.Seconds()),
		PeakMemoryMiB: rounded(float64(m.peakBytes) / (1 << 20)), Asked: m.options.Asked,
	}
	m.gpus.addTo(&figures)
	m.mu.Unlock()
	_ = figures.Save(m.options.File) // The command's work does not depend on it.
}

func rounded(value float64) float64 { return math.Round(value*100) / 100 }

// sleep reports whether the pause ended before ctx did.
func sleep(ctx context.Context, pause time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(pause):
		return true
	}
}
