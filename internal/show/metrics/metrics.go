package metrics

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/store"
)

// lingering is how long an ended run stays in the metrics, so that an alert can see its end.
const lingering = 24 * time.Hour

var (
	runPhases = []record.Phase{
		record.Initializing, record.Scheduling, record.Running, record.Restarting, record.Resizing, record.Finished, record.Errored, record.Aborted,
	}
	workerPhases = []record.Phase{record.Pending, record.Running, record.Finished, record.Errored, record.Aborted}
)

// Gatherer reads the home afresh for each scrape.
func Gatherer(h *store.Home) prometheus.Gatherer {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{h})
	return registry
}

// WriteFile replaces a file with the metrics in one step, as node_exporter's textfile collector needs.
func WriteFile(h *store.Home, path string) error {
	if err := prometheus.WriteToTextfile(path, Gatherer(h)); err != nil {
		return fmt.Errorf("write the metrics to %s: %w", path, err)
	}
	return nil
}

type collector struct{ home *store.Home }

// Describe sends nothing, which lets the registry skip a first reading of every run.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	runs, err := List(c.home)
	if err != nil {
		out <- prometheus.NewInvalidMetric(prometheus.NewInvalidDesc(err), err)
		return
	}
	active, unreadable := 0, 0
	for _, listed := range runs {
		if listed.Active {
			active++
		} else if c.home.Now().Sub(listed.Changed) > lingering {
			continue
		}
		if err := c.collectRun(sink{out, prometheus.Labels{"run": listed.ID}}, listed.ID); err != nil && !errors.Is(err, fs.ErrNotExist) {
			unreadable++
		}
	}
	all := sink{out: out}
	all.gauge("runs_active", "Runs that ticks still have work on.", float64(active))
	all.gauge("runs_unreadable", "Runs that are left out because their files cannot be read.", float64(unreadable))
}

func (c collector) collectRun(to sink, id string) error {
	r, err := c.home.Run(id)
	if err != nil {
		return err
	}
	s, err := view.Read(r)
	if err != nil {
		return err
	}
	state, err := r.State().Read()
	if err != nil {
		return err
	}
	to.gauge("run_info", "Always 1.", 1, "name", s.Name, "backend", s.Backend)
	for _, phase := range runPhases {
		to.gauge("run_state", "1 for the run's present state.", flag(phase == s.State), "state", string(phase))
	}
	to.gauge("run_created_timestamp_seconds", "When the run was submitted.", unix(s.Created))
	to.gauge("run_troubles", "Things that cannot be reached or done at present.", float64(len(s.Troubles)))
	to.gauge("run_cost_dollars", "What the run's rentals have cost.", s.Cost)
	if s.Budget > 0 {
		to.gauge("run_rate_dollars_per_hour", "What its rentals cost at present.", s.Rate)
		to.gauge("run_budget_dollars", "The budget of its submission.", s.Budget)
		to.gauge("run_budget_left_dollars", "What is left of that budget.", s.Left)
		to.gauge("run_reserved_dollars", "What its leases hold of the rest.", s.Reserved)
		to.gauge("run_pretend", "1 if the run is a rehearsal, whose dollars are not real.", flag(s.Pretend))
	}
	if rounds := state.Value.Rounds; rounds != nil {
		to.gauge("run_rounds_committed", "Rounds that have closed.", float64(s.Round))
		to.gauge("run_rounds_target", "Rounds that are asked for.", float64(s.Rounds))
		to.gauge("run_round_duration_seconds", "How long the last round took.", rounds.Seconds)
		to.gauge("run_round_opened_timestamp_seconds", "When the present round opened.", unix(rounds.Opened))
	}
	if s.Goodput != nil {
		to.gauge("run_goodput_ratio", "The share of the trainers' time that went into training that was used.", *s.Goodput)
		to.gauge("run_sent_bytes", "What tasks have moved to hosts and rentals.", float64(s.Sent))
		to.gauge("run_received_bytes", "What tasks have brought back from there.", float64(s.Received))
		to.gauge("run_dropped_updates", "Tasks that came too late to be used.", float64(s.Dropped))
	}
	for name, value := range record.WithNaN(s.Metrics, s.NaN) {
		to.gauge("run_metric", "The latest figures from workers and evaluation.", value, "metric", name)
	}
	for _, g := range s.Spec.Groups {
		workers, attempts, gpuSeconds := map[record.Phase]float64{}, map[record.Phase]float64{}, 0.0
		for _, w := range s.Workers {
			if w.Group != g.Name {
				continue
			}
			workers[w.State]++
			for _, a := range w.Attempts {
				end := c.home.Now()
				attempts[a.State]++
				if a.End != nil {
					end = *a.End
				}
				gpuSeconds += g.Resources.GPUs * max(end.Sub(a.Start).Seconds(), 0)
			}
		}
		for _, phase := range workerPhases {
			to.gauge("workers", "Workers by state.", workers[phase], "group", g.Name, "state", string(phase))
			if phase != record.Pending {
				to.gauge("attempts", "Attempts by state.", attempts[phase], "group", g.Name, "state", string(phase))
			}
		}
		to.gauge("gpu_seconds", "GPUs asked for, times the seconds that attempts have held them.", gpuSeconds, "group", g.Name)
	}
	return nil
}

// sink takes the metrics that share some labels.
type sink struct {
	out    chan<- prometheus.Metric
	labels prometheus.Labels
}

// gauge takes further labels as name, value, name, value.
func (s sink) gauge(name, help string, value float64, labels ...string) {
	var names, values []string
	for i := 0; i < len(labels); i += 2 {
		names, values = append(names, labels[i]), append(values, strings.ToValidUTF8(labels[i+1], "\ufffd"))
	}
	desc := prometheus.NewDesc("fedsub_"+name, help, names, s.labels)
	metric, err := prometheus.NewConstMetric(desc, prometheus.GaugeValue, value, values...)
	if err != nil {
		metric = prometheus.NewInvalidMetric(desc, err)
	}
	s.out <- metric
}

func flag(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

func unix(t time.Time) float64 { return float64(t.UnixMilli()) / 1000 }
