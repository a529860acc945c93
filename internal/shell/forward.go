package shell

import "io"

// Forward carries a session between a stream toward its near end and one toward its far end. It
// returns when the far end has said all that it will, or the near end has hung up, and closes far.
func Forward(near io.ReadWriter, far io.ReadWriteCloser) {
	defer far.Close()
	go func() {
		_, _ = io.Copy(far, near)
		// A far end that takes no more may still have output and an exit status on their way.
		_, _ = io.Copy(io.Discard, near)
		_ = far.Close()
	}()
	_, _ = io.Copy(near, far)
}
