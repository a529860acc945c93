package walkthrough_test

import (
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"strings"

	"github.com/fedsub/fedsub/internal/testing/box"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
	"github.com/fedsub/fedsub/vast/vasttest/machine"
)

// onLaptop opens the link before and after it has started the tunnel, whose command it takes from $TUNNEL.
const onLaptop = `
ip link set lo up
if curl -s "$LINK"; then echo "the server can be reached without the tunnel"; exit 1; fi
eval "exec ssh -F laptop.conf ${TUNNEL#ssh }" >tunnel.log 2>&1 &
trap "kill $!" EXIT
until ss -Hltn | grep -q .; do kill -0 $!; sleep 0.05; done
curl -sSfL --cookie-jar cookies "$LINK"
`

// tunnelFromLaptop runs an ssh command in a network of its own, from which only login.example's sshd
// can be reached. The link that serve prints must then lead to the list of runs.
func (r *reader) tunnelFromLaptop(line string) {
	r.T.Helper()
	testenv.Need(r.T, "unshare", "nsenter", "ip", "ss", "curl")
	r.submitDigits()
	server := r.Serve()
	address, err := url.Parse(server.URL)
	rig.Must(r.T, err)

	login := box.Start(r.T, box.Options{Name: "login.example"})
	relay := fmt.Sprintf("exec 3<>/dev/tcp/127.0.0.1/%d; cat <&3 & cat >&3", login.Port(machine.Direct))
	r.Write("laptop.conf", r.Read(login.Config)+fmt.Sprintf("\tProxyCommand nsenter --target %d --net bash -c '%s'\n", os.Getpid(), relay))

	const usualPort = "9477" // which another page's server may have
	laptop := exec.Command("unshare", "--net", "bash", "-ec", onLaptop)
	laptop.Dir, laptop.Env = r.Dir, append(r.Env, "LINK="+server.Link, "TUNNEL="+strings.ReplaceAll(line, usualPort, address.Port()))
	page, err := laptop.CombinedOutput()
	if err != nil {
		r.T.Fatalf("%s: %v\n%s\n%s", line, err, page, r.Read("tunnel.log"))
	}
	rig.Mentions(r.T, string(page), r.Status("digits").ID)
}
