package executor

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/worker/command"
)

// PretendGPU is in the environment of a machine whose nvidia-smi is a stand-in, so that no kernel could run.
const PretendGPU = "FEDSUB_PRETEND_GPU=1"

// exitNoKernel is how kernelScript says that torch is built for GPUs, and cannot use these.
const exitNoKernel = 86

// kernelScript passes where there is no Python, no torch, or a torch for the CPU alone. It takes the
// working folder off Python's path, since a file of the project must not pass for torch.
var kernelScript = fmt.Sprintf(`python=$(command -v python || command -v python3) || exit 0
exec "$python" -c '
import sys
sys.path = [folder for folder in sys.path if folder]
try:
    import torch
except Exception:
    sys.exit(0)
if not (torch.version.cuda or getattr(torch.version, "hip", None)):
    sys.exit(0)
try:
    for card in range(max(torch.cuda.device_count(), 1)):
        (torch.ones(8, device="cuda:" + str(card)) * 2).sum().item()
except Exception as error:
    print("fedsub: torch", torch.__version__, "cannot run a kernel here:", error)
    sys.exit(%d)
'`, exitNoKernel)

// checkKernel has torch compute on each GPU, since nvidia-smi also lists cards that an image has no code for.
func (l *Local) checkKernel(ctx context.Context) error {
	if slices.Contains(l.plan.Env, PretendGPU) || !l.kernelFails(ctx, "") {
		return nil
	}
	// The setup lines may bring another torch. They can take long, so they are tried only now.
	if lines := l.plan.Setup.Setup; lines != "" && !l.kernelFails(ctx, lines) {
		return nil
	}
	return errors.New(record.KernelFailure + "; its log has torch's words")
}

// kernelFails leaves any other failure, such as that of the setup lines, for the command to meet and report.
func (l *Local) kernelFails(ctx context.Context, setupLines string) bool {
	setup := l.plan.Setup
	setup.Command, setup.Setup, setup.Rounds = spec.Command{Shell: kernelScript}, setupLines, false
	runner := command.New(setup, l.watch)
	defer runner.Close(ctx)
	outcome := runner.Run(ctx, nil)
	return outcome.ExitCode != nil && *outcome.ExitCode == exitNoKernel
}
