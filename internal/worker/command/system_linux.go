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
	all := living()
	return len(all) == 0 || slices.ContainsFunc(all, func(k kin) bool { return k.group == group })
}

// groupsBelow returns the groups that descendants of a group's members have founded.
func groupsBelow(root int) (groups []int) {
	children := map[int][]kin{}
	var family []kin
	for _, k := range living() {
		if k.group == root {
			family = append(family, k)
		} else {
			children[k.parent] = append(children[k.parent], k)
		}
	}
	for i := 0; i < len(family); i++ {
		k := family[i]
		family = append(family, children[k.pid]...)
		if k.group == k.pid && k.group != root {
			groups = append(groups, k.group)
		}
	}
	return groups
}

type kin struct{ pid, parent, group int }

// living lists this machine's processes, or none if /proc cannot be read.
func living() (all []kin) {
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
		k := kin{pid: pid}
		k.parent, _ = strconv.Atoi(fields[parent])
		k.group, _ = strconv.Atoi(fields[group])
		all = append(all, k)
	}
	return all
}
