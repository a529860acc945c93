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

	"github.com/fedsub/fedsub/internal/worker/executor"
)

const (
	maxMetrics    = 256
	maxMetricName = 128
	// maxTextBytes bounds a result's text metrics together, since the journal keeps them for every client and round.
	maxTextBytes = 4096
	maxReason    = 200
	// maxSamples keeps the sum of any round's weights exact in a float64.
	maxSamples = 1e12
)

// result is what a command wrote to FEDSUB_RESULT.
type result struct {
	samples *int64
	metrics map[string]float64
	// nan names the metrics that are NaN or infinite.
	nan     []string
	texts   map[string]string
	buffers []string
	// stop is set if the command asks to end training. It follows the asker's name in a sentence.
	stop string
	// unknownKey is the first key that means nothing, if there is one.
	unknownKey string
}

// notFinite matches what Python's json module writes for values that JSON lacks.
var notFinite = regexp.MustCompile(`([:\[,]\s*)(-?Infinity|NaN)(\s*[,\]}])`)

func (a *Agent) readResult(path string) (result, error) {
	data, err := a.Run.Home.FS.ReadAtMost(path, executor.MaxResultBytes+1)
	if errors.Is(err, fs.ErrNotExist) {
		return result{}, nil
	}
	if err != nil {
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

// parseResult is strict about samples, which weigh the model, and drops metrics that are neither
// numbers nor short texts, which only inform. Keys match in any case.
func parseResult(data []byte) (result, error) {
	if len(data) > executor.MaxResultBytes {
		return result{}, errors.New("it is larger than 1 MiB")
	}
	data = bytes.TrimSpace(bytes.TrimPrefix(data, []byte("\ufeff")))
	if len(data) == 0 {
		return result{}, nil
	}
	fields, err := decodeObject(data)
	if err != nil {
		return result{}, notAResult(err)
	}
	var r result
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		switch strings.ToLower(key) {
		case "samples":
			r.samples, err = parseSamples(fields[key])
		case "metrics":
			r.metrics, r.nan, err = parseMetrics(fields[key])
			r.texts = parseTexts(fields[key])
		case "stop":
			r.stop, err = parseStop(fields[key])
		case "buffers":
			r.buffers, err = parseBuffers(fields[key])
		default:
			r.unknownKey = cmp.Or(r.unknownKey, key)
		}
		if err != nil {
			return result{}, err
		}
	}
	return r, nil
}

// decodeObject splits a JSON object into its fields. It takes Python's NaN and Infinity for strings.
func decodeObject(data []byte) (map[string]json.RawMessage, error) {
	var fields map[string]json.RawMessage
	err := json.Unmarshal(data, &fields)
	var syntax *json.SyntaxError
	if !errors.As(err, &syntax) {
		return fields, err
	}
	// Two neighbours in a list share their comma, so one pass quotes only every other.
	for range 2 {
		data = notFinite.ReplaceAll(data, []byte(`$1"$2"$3`))
	}
	err = json.Unmarshal(data, &fields)
	return fields, err
}

func notAResult(err error) error {
	return fmt.Errorf(`write JSON such as {"samples": 600, "metrics": {"loss": 0.3}}: %w`, err)
}

func parseSamples(text json.RawMessage) (*int64, error) {
	if string(text) == "null" {
		return nil, nil
	}
	n, err := strconv.ParseFloat(string(text), 64)
	if err != nil || n < 0 || n > maxSamples || n != math.Trunc(n) {
		return nil, fmt.Errorf("samples must be a whole number from 0 to 10^12, not %.40s", text)
	}
	return new(int64(n)), nil
}

// notFiniteText matches how a value that JSON lacks is written as a string.
var notFiniteText = regexp.MustCompile(`^"(?i:[-+]?(nan|inf|infinity))"$`)

func parseMetrics(text json.RawMessage) (metrics map[string]float64, nan []string, err error) {
	var all map[string]json.RawMessage
	if err := json.Unmarshal(text, &all); err != nil {
		return nil, nil, notAResult(fmt.Errorf("metrics: %w", err))
	}
	if len(all) > maxMetrics {
		return nil, nil, fmt.Errorf("it has %d metrics, and at most %d are kept", len(all), maxMetrics)
	}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		value, err := strconv.ParseFloat(string(all[name]), 64)
		switch {
		case !fitToShow(name):
		case notFiniteText.Match(all[name]) || errors.Is(err, strconv.ErrRange):
			nan = append(nan, name)
		case err == nil && metrics == nil:
			metrics = map[string]float64{name: value}
		case err == nil:
			metrics[name] = value
		}
	}
	return metrics, nan, nil
}

func fitToShow(name string) bool {
	return len(name) <= maxMetricName && !strings.ContainsFunc(name, unicode.IsControl)
}

// parseTexts returns the metrics that are strings, as far as there is room for them.
func parseTexts(metrics json.RawMessage) (texts map[string]string) {
	var all map[string]json.RawMessage
	_ = json.Unmarshal(metrics, &all) // parseMetrics reports a fault
	room := maxTextBytes
	for _, name := range slices.Sorted(maps.Keys(all)) {
		var text string
		isText := bytes.HasPrefix(all[name], []byte(`"`)) && !notFiniteText.Match(all[name]) && json.Unmarshal(all[name], &text) == nil
		if !isText || !fitToShow(name) || len(text) > room {
			continue
		}
		if texts == nil {
			texts = map[string]string{}
		}
		texts[name] = text
		room -= len(text)
	}
	return texts
}

// parseStop takes true, or a reason.
func parseStop(text json.RawMessage) (string, error) {
	const asked = "asked for it"
	var value any
	_ = json.Unmarshal(text, &value) // it is valid JSON
	reason, isReason := value.(string)
	switch {
	case value == nil || value == false:
		return "", nil
	case value == true || isReason && reason == "":
		return asked, nil
	case isReason:
		return fmt.Sprintf("%s (%.*q)", asked, maxReason, reason), nil
	}
	return "", fmt.Errorf("stop must be true or a reason in quotes, not %.40s", text)
}

func parseBuffers(text json.RawMessage) ([]string, error) {
	var names []string
	if err := json.Unmarshal(text, &names); err != nil {
		return nil, notAResult(fmt.Errorf("buffers: %w", err))
	}
	return names, nil
}
