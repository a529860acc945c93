// Command toy is the worker of package toy.
package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"

	"github.com/fedsub/fedsub/internal/testing/toy"
)

func main() {
	var exit *exec.ExitError
	if err := toy.Work(); errors.As(err, &exit) {
		os.Exit(exit.ExitCode())
	} else if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
