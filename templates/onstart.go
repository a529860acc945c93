package templates

import (
	_ "embed"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

//go:embed onstart.sh
var onStartSource string

// maxOnStart is the smaller of the two limits that vast's documents give.
const maxOnStart = 4096

// Neither admits a quote or a control character, so both are safe between single quotes.
var (
	onStartKey = regexp.MustCompile(`^[a-z][a-z0-9@.-]+ [A-Za-z0-9+/]+=*$`)
	onStartURL = regexp.MustCompile(`^https?://[\][A-Za-z0-9.:/_~%-]+$`)
)

// Start describes a rental's start script.
type Start struct {
	PublicKey string        // a line of authorized_keys, without options; its comment is dropped
	Lease     time.Duration // from the first start until the rental destroys itself, unless renewed
	URL       string        // vast's API, as the rental reaches it
}

// OnStart returns the POSIX shell script that a vast.ai rental runs at every start. It lets the key in
// and leaves a watchdog running, which puts the key back if it goes. The two keep these files in ~/.fedsub:
//
//	env       the container's variables, each ended by a NUL, without the instance's API key
//	lease     whole seconds from the first start; replace it with a larger number to renew the lease
//	used      the seconds of the lease that are gone, then a space and the rental's Unix time
//	watchdog  "ok" once the API has accepted the instance's key, or one line on why it has not;
//	          absent until the watchdog knows
//
// When the lease runs out, the watchdog destroys the instance with the instance's own key, and keeps
// trying. Where curl, wget and python3 all fail it runs "~/.fedsub/fedsub self-destroy", or
// "self-destroy --check" for the proof, with CONTAINER_ID, CONTAINER_API_KEY and VAST_URL set.
// Only an exit status of 1 from that check counts against the instance.
func OnStart(s Start) (string, error) {
	fields := strings.Fields(s.PublicKey)
	key, url := strings.Join(fields[:min(len(fields), 2)], " "), strings.TrimRight(s.URL, "/")
	switch {
	case !onStartKey.MatchString(key):
		return "", errors.New(`start script: want a public key such as "ssh-ed25519 AAAA..."`)
	case !onStartURL.MatchString(url):
		return "", errors.New("start script: want an API address such as https://console.vast.ai")
	case s.Lease < time.Second:
		return "", fmt.Errorf("start script: want a lease of at least 1s, got %v", s.Lease)
	}
	var lines strings.Builder
	for line := range strings.Lines(onStartSource) {
		line = strings.TrimLeft(line, "\t\n")
		if !strings.HasPrefix(line, "# ") {
			lines.WriteString(line)
		}
	}
	script := strings.NewReplacer(
		"@KEY@", "'"+key+"'", "@URL@", "'"+url+"'", "@LEASE@", strconv.FormatInt(int64(s.Lease/time.Second), 10),
	).Replace(lines.String())
	if len(script) >= maxOnStart {
		return "", fmt.Errorf("start script: %d bytes is over vast's limit of %d; use a shorter key, such as ed25519", len(script), maxOnStart)
	}
	return script, nil
}
