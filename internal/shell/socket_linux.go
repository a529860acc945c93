package shell

import (
	"net"

	"golang.org/x/sys/unix"
)

// socketAddress is abstract, so a killed agent leaves nothing on disk.
func socketAddress(name string) *net.UnixAddr {
	return &net.UnixAddr{Net: "unix", Name: "@fedsub-shell-" + name}
}

func peerUser(fd int) (uid int, err error) {
	peer, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return 0, err
	}
	return int(peer.Uid), nil
}
