// Package gpu asks the vendors' tools which GPUs this machine has, and how busy they are.
package gpu

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/go-multierror"
)

// patience is how long one tool may take. With a cold driver, nvidia-smi needs seconds for each card.
const patience = time.Minute

// ErrNoTool means that there is no way to ask, which says nothing about the GPUs.
var ErrNoTool = errors.New("none of nvidia-smi, rocm-smi and amd-smi is on PATH")

// Card is one GPU that answers.
type Card struct {
	// Index is the tool's. Slurm may number the same card differently.
	Index     int    `json:"index"`
	UUID      string `json:"uuid,omitempty"`
	Name      string `json:"name"`
	MemoryMiB int    `json:"memory_mib,omitempty"` // zero: not reported
	// Busy says that a process other than this user's fedsub workers holds the card.
	Busy bool `json:"busy,omitempty"`
}

// vendor reads one tool.
type vendor struct {
	program string
	// cards may return some cards together with an error about the others.
	cards func(context.Context, tool) ([]Card, error)
	// holders returns the processes on each card, by its index.
	holders func(context.Context, tool, []Card) (map[int][]int, error)
	loads   func(context.Context, tool) ([]Load, error)
	// variables limit the cards that a command sees. The first that is set counts in the tool's own numbers.
	variables []string
}

var (
	nvidiaVariables = []string{"CUDA_VISIBLE_DEVICES"}
	amdVariables    = []string{"ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"}
)

var vendors = []vendor{
	{"nvidia-smi", nvidiaCards, nvidiaHolders, nvidiaLoads, nvidiaVariables},
	{"rocm-smi", rocmCards, rocmHolders, rocmLoads, amdVariables},
	{"amd-smi", amdCards, amdHolders, amdLoads, amdVariables},
}

// List returns the usable cards. The tools are found through env and run in it; nil means this
// process's environment.
func List(ctx context.Context, env []string) ([]Card, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	v, t, cards, err := survey(ctx, env)
	if len(cards) == 0 {
		return nil, err
	}
	holders, err := v.holders(ctx, t, cards)
	if err != nil && len(holders) == 0 {
		return nil, err
	}
	for i := range cards {
		cards[i].Busy = slices.ContainsFunc(holders[cards[i].Index], func(pid int) bool { return !isWorker(pid) })
	}
	return cards, nil
}

// Check fails unless at least want cards are usable, busy or not. It only counts: under Slurm's
// device limits the tool numbers cards from 0, whatever Slurm calls them. The error may be ErrNoTool.
func Check(ctx context.Context, env []string, want int) error {
	if want <= 0 {
		return nil
	}
	if strings.HasPrefix(lookup(env, "CUDA_VISIBLE_DEVICES"), "MIG-") {
		want = 1 // the tool lists whole cards, and the slices may all be of one
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	v, _, cards, err := survey(ctx, env)
	switch {
	case len(cards) >= want:
		return nil
	case err != nil:
		return fmt.Errorf("found %d of %d GPUs: %w", len(cards), want, err)
	}
	return fmt.Errorf("found %d of %d GPUs with %s", len(cards), want, v.program)
}

// survey tries each tool until one shows cards: a cluster's nodes often share one system image,
// with every vendor's tool in it.
func survey(ctx context.Context, env []string) (last vendor, t tool, cards []Card, err error) {
	failures := &multierror.Error{ErrorFormat: func(errs []error) string {
		return strings.ReplaceAll(errors.Join(errs...).Error(), "\n", "; ")
	}}
	for _, v := range vendors {
		var found bool
		t, found = findTool(v.program, env)
		if !found {
			continue
		}
		last = v
		cards, err = v.cards(ctx, t)
		if len(cards) > 0 {
			return v, t, cards, err
		}
		failures = multierror.Append(failures, err)
	}
	if last.program == "" {
		return last, t, nil, ErrNoTool
	}
	return last, t, nil, failures.ErrorOrNil()
}

// isWorker knows a worker by its variables. Those of another user's process cannot be read.
func isWorker(pid int) bool {
	environ, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/environ")
	return bytes.Contains(append([]byte{0}, environ...), []byte("\x00FEDSUB_RUN="))
}

// AMD reports whether this machine's GPUs run on AMD's driver and not on NVIDIA's.
func AMD() bool {
	_, amd := os.Stat("/dev/kfd")
	_, nvidia := os.Stat("/dev/nvidiactl")
	return amd == nil && nvidia != nil
}

// Visible returns the NAME=value entries that show a command only these cards, in this order.
// An id is an index or a UUID. No ids hide every card.
func Visible(ids []string) []string { return visible(ids, AMD()) }

func visible(ids []string, amd bool) []string {
	list := strings.Join(ids, ",")
	if !amd {
		// By default CUDA numbers the fastest card first, unlike nvidia-smi and Slurm.
		return []string{"CUDA_VISIBLE_DEVICES=" + list, "CUDA_DEVICE_ORDER=PCI_BUS_ID"}
	}
	// HIP picks, by either of the last two names, among the cards that the first has left.
	places := make([]string, len(ids))
	for i := range places {
		places[i] = strconv.Itoa(i)
	}
	left := strings.Join(places, ",")
	return []string{"ROCR_VISIBLE_DEVICES=" + list, "HIP_VISIBLE_DEVICES=" + left, "CUDA_VISIBLE_DEVICES=" + left}
}
