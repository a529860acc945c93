package rig

import (
	"bytes"
	"os"
	"strconv"
)

// Processes lists the live processes that this rig has started, directly or not, by their FEDSUB_HOME.
func (r *Rig) Processes() []int {
	// Some tests intercept each file that their own thread opens, which would make the search crawl.
	found := make(chan []int)
	go func() { found <- processesWith("FEDSUB_HOME=" + r.Home) }()
	return <-found
}

// processesWith lists the processes whose environment has an entry.
func processesWith(entry string) []int {
	seen := map[int]bool{}
	pids, _ := searchNewProcesses(entry, seen)
	// A process that ends during a pass may have started another, which only the next pass lists.
	// Waiting for a pass with no new process at all would take minutes on a busy machine.
	for someEnded := true; someEnded && len(pids) == 0; {
		pids, someEnded = searchNewProcesses(entry, seen)
	}
	return pids
}

// searchNewProcesses makes one pass over the processes that are not in seen, and adds them to it.
func searchNewProcesses(entry string, seen map[int]bool) (pids []int, someEnded bool) {
	files, _ := os.ReadDir("/proc")
	for _, file := range files {
		pid, err := strconv.Atoi(file.Name())
		if err != nil || seen[pid] {
			continue
		}
		seen[pid] = true
		env, _ := os.ReadFile("/proc/" + file.Name() + "/environ")
		if len(env) == 0 {
			someEnded = true
		}
		if bytes.Contains(append([]byte{0}, env...), []byte("\x00"+entry+"\x00")) {
			pids = append(pids, pid)
		}
	}
	return pids, someEnded
}
