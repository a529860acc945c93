package runner

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/fedsub/fedsub/internal/sys"
	"github.com/fedsub/fedsub/internal/worker/gpu"
	"github.com/fedsub/fedsub/templates"
)

func (s *Server) start(ctx context.Context, start Start) (ok bool, err error) {
	s.starting.Lock()
	defer s.starting.Unlock()
	dir, plan := s.path(start.Dir()), &start.Plan
	if hasRunner(dir) {
		return true, nil
	}
	s.resolvePaths(&start)
	python := filepath.Join(dir, "python")
	if err := os.MkdirAll(python, 0o700); err != nil {
		return false, err
	}
	if strings.HasPrefix(plan.Workdir, s.Root) {
		if err := os.MkdirAll(plan.Workdir, 0o700); err != nil {
			return false, err
		}
	}
	err = errors.Join(save(filepath.Join(dir, "sent.json"), s.stamps(plan.Outputs)), s.noteCopies(start.Code))
	if err != nil {
		return false, err
	}
	// A machine's own variables come after the spec's, since they say where things are on it.
	plan.Env = append(plan.Env, start.Env...)
	if s.Offer != nil {
		plan.Env = append(plan.Env, s.Offer.Env...)
	}
	plan.Settle(s.environmentWithCards(ctx, start.Cards), python, dir)
	err = errors.Join(replace(filepath.Join(python, "fedsub.py"), templates.Python()), save(filepath.Join(dir, "plan.json"), start))
	if err != nil {
		return false, err
	}
	err = startRunner(dir, plan.Log)
	return err == nil, err
}

// resolvePaths makes the plan's paths absolute.
func (s *Server) resolvePaths(start *Start) {
	resolve := func(name string) string {
		if filepath.IsAbs(name) {
			return name // This machine shares the project's files.
		}
		return s.path(name)
	}
	plan := &start.Plan
	plan.Workdir = resolve(plan.Workdir)
	plan.States = s.path(plan.States)
	plan.Log = s.path(start.Log())
	plan.Mounts = []string{s.Root}
	for variable, name := range start.Paths {
		plan.Env = append(plan.Env, variable+"="+s.path(name))
	}
	for i, output := range plan.Outputs {
		plan.Outputs[i] = resolve(output)
	}
}

// environmentWithCards is the machine's environment, showing only the GPUs at these positions.
func (s *Server) environmentWithCards(ctx context.Context, positions []int) []string {
	env := s.environment()
	cards, _ := gpu.List(ctx, env) // The attempt's check reports missing GPUs.
	if len(cards) == 0 || len(positions) == 0 {
		return env
	}
	var ids []string
	for _, position := range positions {
		ids = append(ids, strconv.Itoa(cards[position%len(cards)].Index))
	}
	return append(env, gpu.Visible(ids)...)
}

// startRunner starts the runner of the attempt in dir. That does nothing until runner.json names
// it, so a second start cannot double it.
func startRunner(dir, log string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	runner, err := sys.Detach([]string{self, "runner", dir}, os.Environ(), log)
	if err != nil {
		return err
	}
	return save(filepath.Join(dir, "runner.json"), runner)
}
