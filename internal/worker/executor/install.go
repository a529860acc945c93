package executor

import (
	"context"
	"errors"

	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/worker/command"
)

// Install runs the plan's lines for that. Setup's do not come first, since they may need what is installed.
func (l *Local) Install(ctx context.Context) error {
	setup := l.plan.Setup
	// As setup, the lines end at the first that fails.
	setup.Setup, setup.Command, setup.Rounds = l.plan.Install, spec.Command{Shell: "true"}, false
	runner := command.New(setup, l.watch)
	defer runner.Close(ctx)
	if outcome := runner.Run(ctx, nil); outcome.Failure != "" {
		return errors.New(outcome.Failure)
	}
	return nil
}
