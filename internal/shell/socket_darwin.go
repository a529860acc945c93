package shell

import (
	"net"

	"golang.org/x/sys/unix"
)

// socketAddress is not under TMPDIR, which may differ between the two ends, or be too long for a socket.
func socketAddress(name string) *net.UnixAddr {
	return &net.UnixAddr{Net: "unix", Name: "/tmp/fedsub-shell-" + name}
}

func peerUser(fd int) (uid int, err error) {
	peer, err := unix.GetsockoptXucred(fd, unix.SOL_LOCAL, unix.LOCAL_PEERCRED)
	if err != nil {
		return 0, err
	}
	return int(peer.Uid), nil
}
