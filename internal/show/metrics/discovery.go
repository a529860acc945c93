package metrics

import (
	"errors"
	"io"
	"io/fs"
	"maps"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/fedsub/fedsub/internal/backend/kind"
	"github.com/fedsub/fedsub/internal/store"
)

// Target is one entry of Prometheus's HTTP service discovery.
type Target struct {
	Targets []string          `json:"targets"`
	Labels  map[string]string `json:"labels"`
}

// Discover lists the endpoints that live attempts have announced. It fails rather than leave out
// a run that it cannot read for the moment, because Prometheus then keeps the list that it has.
func Discover(h *store.Home) ([]Target, error) {
	active, err := h.Active()
	if err != nil {
		return nil, err
	}
	targets := []Target{}
	for _, id := range slices.Sorted(maps.Keys(active)) {
		found, err := discoverRun(h, id)
		lasting := errors.Is(err, fs.ErrNotExist) || errors.Is(err, store.ErrDamaged) || errors.Is(err, store.ErrNewer)
		if err != nil && !lasting {
			return nil, err
		}
		targets = append(targets, found...)
	}
	return targets, nil
}

func discoverRun(h *store.Home, run string) (targets []Target, err error) {
	r, err := h.Run(run)
	if err != nil {
		return nil, err
	}
	workers, err := r.ReadWorkers()
	if err != nil {
		return nil, err
	}
	for _, id := range r.Workers() {
		// A machine off the site does not get to say what Prometheus connects to inside it, and its own
		// addresses may mean something else here.
		a := workers[id].Last()
		if !a.Live() || kind.Of(a.Backend).Remote {
			continue
		}
		text, err := announcement(filepath.Join(r.Scratch(id, a.N), "announce"))
		// A command can cause most other errors, by what it puts in the file's place.
		if errors.Is(err, syscall.EIO) || errors.Is(err, syscall.ESTALE) {
			return nil, err
		}
		if address, ok := endpoint(text, a.Host); ok {
			targets = append(targets, Target{[]string{address}, map[string]string{"run": r.ID, "group": id.Group, "rank": strconv.Itoa(id.Rank)}})
		}
	}
	return targets, nil
}

// announcement reads what a command wrote, without waiting on a pipe or following a link.
func announcement(path string) (string, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return "", err
	}
	defer f.Close()
	data, err := io.ReadAll(io.NewSectionReader(f, 0, 512))
	return strings.TrimSpace(string(data)), err
}

// endpoint checks a host:port. An address that stands for every interface becomes the worker's host.
func endpoint(text, workerHost string) (string, bool) {
	host, digits, err := net.SplitHostPort(text)
	if err != nil {
		return "", false
	}
	port, err := strconv.ParseUint(digits, 10, 16)
	if err != nil || port == 0 {
		return "", false
	}
	ip, err := netip.ParseAddr(host)
	everyInterface := host == "" || (err == nil && ip.IsUnspecified())
	if everyInterface {
		host = workerHost
	}
	ip, err = netip.ParseAddr(host)
	isAddress := err == nil && ip.Zone() == ""
	return net.JoinHostPort(host, strconv.FormatUint(port, 10)), isAddress || isHostName(host)
}

func isHostName(host string) bool {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_"
	return host != "" && len(host) <= 253 && strings.Trim(host, allowed) == "" && host[0] != '-' && host[0] != '.'
}
