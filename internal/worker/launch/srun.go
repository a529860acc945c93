package launch

import (
	"bytes"
	"cmp"
	"errors"
	"os"
	"path/filepath"

	"github.com/fedsub/fedsub/internal/worker/executor"
	"github.com/fedsub/fedsub/templates"
)

// srunRefusal stops a command that still reaches Slurm's srun, as by its full path. That wants a
// number in SLURM_WAIT, so it prints this text and exits. SLURM_IMMEDIATE has no effect on 22.05, and
// SLURM_OVERLAP would hand out the GPUs of other workers.
const srunRefusal = "fedsub: Slurm's own srun would wait for ever inside a worker. " +
	"Leave srun out, or for several tasks set resources.nodes or resources.tasks_per_node. In another job, unset SLURM_WAIT."

// srunVariables keep an srun in the command from waiting for ever. env is the command's environment
// so far, and folder holds fedsub's srun.
func srunVariables(env []string, folder string) []string {
	path := cmp.Or(executor.Getenv(env, "PATH"), "/usr/local/bin:/usr/bin:/bin")
	return []string{
		"PATH=" + folder + ":" + path,
		"FEDSUB_SRUN_JOB=" + executor.Getenv(env, "SLURM_JOB_ID"),
		"SLURM_WAIT=" + srunRefusal,
	}
}

// installSrun puts fedsub's srun in a folder, unless it is there. Other agents may be doing the same.
func installSrun(folder string) error {
	path := filepath.Join(folder, "srun")
	if text, _ := os.ReadFile(path); bytes.Equal(text, templates.Srun()) {
		return nil
	}
	// The folders above are not made, so that a home which has been deleted stays so.
	if err := os.Mkdir(folder, 0o700); err != nil && !errors.Is(err, os.ErrExist) {
		return err
	}
	staged, err := os.CreateTemp(folder, ".srun")
	if err != nil {
		return err
	}
	defer os.Remove(staged.Name())
	_, err = staged.Write(templates.Srun())
	if err := errors.Join(err, staged.Chmod(0o700), staged.Close()); err != nil {
		return err
	}
	return os.Rename(staged.Name(), path)
}
