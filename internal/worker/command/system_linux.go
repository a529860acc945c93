package command

import (
	"bytes"
	"crypto/rand"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

func processAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}

// socketAddress is abstract, so a killed agent leaves nothing on disk and a container needs no
// mount. Any user can connect to such a socket: identify tells who has.
func socketAddress() (address string, remove func(), err error) {
	return "@fedsub-" + rand.Text(), func() {}, nil
}

// identify returns the process at the other end of a socket, and whether it is this user's.
func identify(fd int) (pid int, ours bool) {
	peer, err := syscall.GetsockoptUcred(fd, syscall.SOL_SOCKET, syscall.SO_PEERCRED)
	if err != nil {
		return 0, false
	}
	return int(peer.Pid), int(peer.Uid) == os.Geteuid()
}

// groupAlive does not count zombies, which stay for ever where process 1 reaps nothing, as in
// many containers.
func groupAlive(group int) bool {
	if syscall.Kill(-group, 0) != nil {
		return false
	}
	all := liveProcesses()
	return len(all) == 0 || slices.ContainsFunc(all, func(p processEntry) bool { return p.group == group })
}

// groupsBelow returns the groups that descendants of a group's members have founded.
func groupsBelow(root int) (groups []int) {
	children := map[int][]processEntry{}
	var family []processEntry
	for _, p := range liveProcesses() {
		if p.group == root {
			family = append(family, p)
		} else {
			children[p.parent] = append(children[p.parent], p)
		}
	}
	for i := 0; i < len(family); i++ {
		p := family[i]
		family = append(family, children[p.pid]...)
		if p.group == p.pid && p.group != root {
			groups = append(groups, p.group)
		}
	}
	return groups
}

type processEntry struct{ pid, parent, group int }

// liveProcesses lists this machine's processes, or none if /proc cannot be read.
func liveProcesses() (all []processEntry) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		stat, _ := os.ReadFile("/proc/" + entry.Name() + "/stat")
		// The fields after the program's name, which may itself hold spaces and brackets.
		const state, parent, group, threads = 0, 1, 2, 17
		fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
		// A process whose first thread has ended reads as a zombie while its others run.
		if len(fields) <= threads || fields[state] == "Z" && fields[threads] == "1" {
			continue
		}
		p := processEntry{pid: pid}
		p.parent, _ = strconv.Atoi(fields[parent])
		p.group, _ = strconv.Atoi(fields[group])
		all = append(all, p)
	}
	return all
}
