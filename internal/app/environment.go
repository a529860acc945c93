package app

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/worker/executor"
	"github.com/fedsub/fedsub/internal/worker/gpu"
	"github.com/fedsub/fedsub/vast"
)

// HomeDir returns the folder of the state.
func HomeDir() (string, error) {
	if dir := os.Getenv("FEDSUB_HOME"); dir != "" {
		return filepath.Abs(dir)
	}
	home := os.Getenv("HOME")
	if home == "" {
		return "", fmt.Errorf("neither FEDSUB_HOME nor HOME is set; set one")
	}
	return filepath.Join(home, ".local", "state", "fedsub"), nil
}

// barePath is the PATH of a process that was given none.
const barePath = "/usr/local/bin:/usr/bin:/bin"

// FillEnvironment supplies what cron and `env -i` leave out.
func FillEnvironment() {
	if os.Getenv("PATH") == "" {
		_ = os.Setenv("PATH", barePath)
	}
	if os.Getenv("HOME") == "" {
		if account, err := user.Current(); err == nil {
			_ = os.Setenv("HOME", account.HomeDir)
		}
	}
}

// VastURL is the address of vast's API.
func VastURL() string {
	if address := os.Getenv("VAST_URL"); address != "" {
		return address
	}
	return vast.DefaultURL
}

// withoutSecrets drops the vast keys, under whatever name.
func withoutSecrets(env []string) []string {
	key, _ := vast.FindKey(os.Getenv)
	keys := []string{key, vast.FindPermanentKey(os.Getenv)}
	return slices.DeleteFunc(slices.Clone(env), func(entry string) bool {
		name, value, _ := strings.Cut(entry, "=")
		isInValue := func(key string) bool {
			return key != "" && (value == key || len(key) >= 16 && strings.Contains(value, key))
		}
		return name == "VAST_API_KEY" || slices.ContainsFunc(keys, isInValue)
	})
}

// userName does not use os/user, which in a static binary cannot see accounts in LDAP.
func userName() string {
	for _, name := range []string{"USER", "LOGNAME"} {
		if value := os.Getenv(name); value != "" {
			return value
		}
	}
	return "user " + strconv.Itoa(os.Getuid())
}

// isWorkerVariable picks out what a submit from inside a worker would pass on by mistake.
func isWorkerVariable(entry string) bool {
	name, _, _ := strings.Cut(entry, "=")
	name, ours := strings.CutPrefix(name, "FEDSUB_")
	return ours && slices.Contains([]string{
		"RUN", "GROUP", "RANK", "WORLD_SIZE", "ATTEMPT", "BACKEND", "ROUND", "ROUNDS", "MODEL", "CLIENT", "CLIENTS", "SEED",
		"PARAMS", "OUTPUT", "RESULT", "STATE", "PEERS", "ANNOUNCE", "AGENT",
	}, name)
}

// localGPUs finds the cards that a run may use: those that its submitter could see.
func localGPUs() func(*store.Run) ([]string, error) {
	var known sync.Map
	return func(r *store.Run) ([]string, error) {
		env, err := r.Env()
		if r.Created.IsZero() {
			env = os.Environ() // the run is only being tried out
		} else if err != nil {
			return nil, fmt.Errorf("read which GPUs run %s may use: %w", r.ID, err)
		}
		for _, entry := range slices.Backward(env) {
			if visible, ok := strings.CutPrefix(entry, "CUDA_VISIBLE_DEVICES="); ok {
				return slices.DeleteFunc(strings.Split(visible, ","), func(id string) bool { return id == "" || id == "-1" }), nil
			}
		}
		path := executor.Getenv(env, "PATH")
		if ids, ok := known.Load(path); ok {
			return ids.([]string), nil
		}
		// A tool that says that there is no driver has answered. One that hangs has not.
		cards, err := gpu.List(context.Background(), env)
		if errors.Is(err, context.DeadlineExceeded) {
			return nil, fmt.Errorf("list this machine's GPUs: %w; to run without, set CUDA_VISIBLE_DEVICES to nothing and submit again", err)
		}
		var ids []string
		for _, card := range cards {
			ids = append(ids, strconv.Itoa(card.Index))
		}
		known.Store(path, ids)
		return ids, nil
	}
}
