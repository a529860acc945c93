package executor

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"unicode/utf8"

	"github.com/fedsub/fedsub/internal/round"
)

// MaxHandedInFiles is the most files that a task may leave in Out.
const MaxHandedInFiles = 1000

// InPlace names the states of a client that stay on this machine. Each name begins with the round that made it.
type InPlace struct {
	// Last is the state that the task begins with, or empty, and Next the one that it may write.
	Last string `json:"last,omitempty"`
	Next string `json:"next,omitempty"`
	// Any state up to round Settled is removed, unless it is among Kept.
	Kept    []string `json:"kept,omitempty"`
	Settled int      `json:"settled,omitempty"`
}

// beside is where a round's task finds and leaves all but its model.
type beside struct {
	config, extras, lastState string
	nextState, nextExtras     string
	lostState                 bool
}

// prepareBeside makes the folders that a round's task is promised. It gets blank ones for what it is not given.
func (l *Local) prepareBeside(task Task) (b beside, err error) {
	b.config, b.lastState, err = l.blanks()
	if err != nil {
		return b, err
	}
	if task.In != "" {
		useIfPresent(&b.config, filepath.Join(task.In, round.ConfigFile))
		useIfPresent(&b.extras, filepath.Join(task.In, round.ExtrasFile))
		useIfPresent(&b.lastState, filepath.Join(task.In, round.StateFolder))
	}
	if task.Out != "" {
		b.nextState, b.nextExtras = filepath.Join(task.Out, round.StateFolder), filepath.Join(task.Out, round.ExtrasFile)
	}
	if inPlace := task.InPlace; inPlace != nil {
		states := filepath.Join(l.plan.States, task.State+".committed")
		removeSettled(states, inPlace)
		if inPlace.Last != "" {
			b.lostState = !useIfPresent(&b.lastState, filepath.Join(states, inPlace.Last))
		}
		if task.Out != "" {
			b.nextState = filepath.Join(states, inPlace.Next)
			err = os.RemoveAll(b.nextState)
		}
	}
	if err == nil && task.Out != "" {
		err = makeFolders(task.Out, b.nextState)
	}
	return b, err
}

// makeFolders is os.MkdirAll for each, in one system call where only the folder itself is missing.
func makeFolders(paths ...string) (err error) {
	for _, path := range paths {
		if os.Mkdir(path, 0o700) != nil {
			err = errors.Join(err, os.MkdirAll(path, 0o700))
		}
	}
	return err
}

func useIfPresent(path *string, candidate string) (present bool) {
	if _, err := os.Stat(candidate); errors.Is(err, fs.ErrNotExist) {
		return false
	}
	*path = candidate
	return true
}

// blanks returns an empty config and an empty state. They are made once, since most tasks have nothing else.
func (l *Local) blanks() (config, state string, err error) {
	config, state = filepath.Join(l.plan.Scratch, "no-config.json"), filepath.Join(l.plan.Scratch, "no-state")
	if entries, err := os.ReadDir(state); err == nil && len(entries) == 0 && l.hasBlanks {
		return config, state, nil
	}
	// A command may have written into the state, which the next client must not see.
	err = errors.Join(os.RemoveAll(state), os.Mkdir(state, 0o700), os.WriteFile(config, []byte("{}\n"), 0o600))
	l.hasBlanks = err == nil
	return config, state, err
}

func removeSettled(states string, inPlace *InPlace) {
	entries, _ := os.ReadDir(states)
	for _, entry := range entries {
		prefix, _, _ := strings.Cut(entry.Name(), ".")
		made, err := strconv.Atoi(prefix)
		if err == nil && made <= inPlace.Settled && !slices.Contains(inPlace.Kept, entry.Name()) {
			_ = os.RemoveAll(filepath.Join(states, entry.Name())) // or a later task does
		}
	}
}

func (b beside) variables() map[string]string {
	return map[string]string{
		"FEDSUB_ROUND_CONFIG": b.config, "FEDSUB_ROUND_EXTRAS": b.extras, "FEDSUB_LAST_STATE": b.lastState,
		"FEDSUB_NEXT_STATE": b.nextState, "FEDSUB_EXTRAS": b.nextExtras,
	}
}

// collect makes plain files of what the task has handed in, and notes in outcome what there is.
func (b beside) collect(task Task, outcome *Outcome) {
	outcome.LostState = b.lostState
	if task.Out == "" || outcome.Failure != "" {
		return
	}
	// Most tasks leave both folders empty, and removing them is the quickest way to learn that.
	if syscall.Rmdir(b.nextState) == nil && syscall.Rmdir(task.Out) == nil {
		return
	}
	files, err := collectState(b.nextState)
	if err == nil && files > 0 && task.InPlace != nil {
		_, err = round.Files{}.Seal(b.nextState)
		outcome.KeptState = true
	}
	if err != nil {
		outcome.Failure = "left an unusable $FEDSUB_NEXT_STATE: " + err.Error()
		return
	}
	if err := collect(b.nextExtras, math.MaxInt64); err != nil {
		outcome.Failure = "left an unusable $FEDSUB_EXTRAS: " + err.Error()
		return
	}
	_, noExtras := os.Lstat(b.nextExtras)
	outcome.HandedIn = noExtras == nil || files > 0 && task.InPlace == nil
}

// collectState replaces the links in a state with copies, and counts its files.
func collectState(dir string) (files int, err error) {
	info, err := os.Lstat(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	}
	if err == nil && !info.IsDir() {
		return 0, errors.New("it must stay a folder; write your files into it")
	}
	err = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		files++
		if files > MaxHandedInFiles {
			return fmt.Errorf("it has more than %d files; pack them into fewer", MaxHandedInFiles)
		}
		if !utf8.ValidString(entry.Name()) || collect(path, math.MaxInt64) != nil {
			return fmt.Errorf("%q is not a file with a name in UTF-8, nor a link to one", entry.Name())
		}
		return nil
	})
	return files, err
}
