package agent

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"unicode"
)

const (
	maxResultBytes = 1 << 20
	maxMetrics     = 256
	// maxSamples keeps the sum of any round's weights exact in a float64.
	maxSamples = 1e12
)

// result is what a command wrote to FEDSUB_RESULT.
type result struct {
	samples *int64
	metrics map[string]float64
	buffers []string
	// unknownKey is the first key that means nothing, if there is one.
	unknownKey string
}

// notFinite matches what Python's json module writes for values that JSON lacks.
var notFinite = regexp.MustCompile(`([:\[,]\s*)(-?Infinity|NaN)(\s*[,\]}])`)

func (a *Agent) readResult(path string) (result, error) {
	data, err := a.Run.Home.FS.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return result{}, nil
	} else if err != nil {
		return result{}, blameIfUnreadable("$FEDSUB_RESULT", err)
	}
	r, err := parseResult(data)
	if err != nil {
		return r, fmt.Errorf("$FEDSUB_RESULT (%s): %w", path, err)
	}
	if r.unknownKey != "" {
		a.reportUnknownKey(r.unknownKey)
	}
	return r, nil
}

// blameIfUnreadable blames the command for a file that it has made impossible to read. Other errors are
// the filesystem's, and stay sys.Transient.
func blameIfUnreadable(what string, err error) error {
	for _, errno := range []syscall.Errno{syscall.EISDIR, syscall.EACCES, syscall.EPERM, syscall.ELOOP, syscall.ENOTDIR, syscall.ENAMETOOLONG, syscall.ENXIO} {
		if errors.Is(err, errno) {
			return fmt.Errorf("%s cannot be read: %s", what, errno.Error())
		}
	}
	return err
}

// parseResult is strict about samples, which weigh the model, and drops metrics that are no
// finite numbers, which only inform.
func parseResult(data []byte) (r result, err error) {
	data = bytes.TrimSpace(bytes.TrimPrefix(data, []byte("\ufeff")))
	if len(data) == 0 {
		return r, nil
	} else if len(data) > maxResultBytes {
		return r, errors.New("it is larger than 1 MiB")
	}
	var raw struct {
		Samples json.RawMessage            `json:"samples"`
		Metrics map[string]json.RawMessage `json:"metrics"`
		Buffers []string                   `json:"buffers"`
	}
	if !json.Valid(data) {
		data = notFinite.ReplaceAll(notFinite.ReplaceAll(data, []byte(`$1"$2"$3`)), []byte(`$1"$2"$3`))
	}
	if err := json.Unmarshal(data, &raw); err != nil {
		return r, fmt.Errorf(`write JSON such as {"samples": 600, "metrics": {"loss": 0.3}}: %w`, err)
	}
	if len(raw.Samples) > 0 && string(raw.Samples) != "null" {
		n, err := strconv.ParseFloat(string(raw.Samples), 64)
		if err != nil || n < 0 || n > maxSamples || n != math.Trunc(n) {
			return r, fmt.Errorf("samples must be a whole number from 0 to 10^12, not %.40s", raw.Samples)
		}
		r.samples = new(int64(n))
	}
	if len(raw.Metrics) > maxMetrics {
		return r, fmt.Errorf("it has %d metrics, and at most %d are kept", len(raw.Metrics), maxMetrics)
	}
	for name, text := range raw.Metrics {
		value, err := strconv.ParseFloat(string(text), 64)
		if err != nil || len(name) > 128 || strings.ContainsFunc(name, unicode.IsControl) {
			continue
		}
		if r.metrics == nil {
			r.metrics = map[string]float64{}
		}
		r.metrics[name] = value
	}
	var keys map[string]json.RawMessage
	_ = json.Unmarshal(data, &keys) // it was an object above
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		if !slices.Contains([]string{"samples", "metrics", "buffers"}, strings.ToLower(key)) {
			r.unknownKey = cmp.Or(r.unknownKey, key)
		}
	}
	r.buffers = raw.Buffers
	return r, nil
}
