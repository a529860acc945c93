package multiprog

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// maxHosts is above the size of any cluster, and keeps "n[1-999999999]" from filling memory.
const (
	maxHosts     = 1 << 17
	maxNameBytes = 255
)

var (
	hostName  = regexp.MustCompile(`^\w[\w.-]*$`)
	hostRange = regexp.MustCompile(`^(\d{1,9})(?:-(\d{1,9}))?$`)

	errTooMany = fmt.Errorf("names more than %d hosts", maxHosts)
)

// Hostfile returns a file for SLURM_HOSTFILE that puts rank k on hosts[k].
func Hostfile(hosts []string) ([]byte, error) {
	if len(hosts) == 0 {
		return nil, errors.New("a hostfile needs at least one host")
	}
	if err := checkNames(hosts); err != nil {
		return nil, err
	}
	// One line per rank: Slurm does not count "a[1-2]" as two.
	return []byte(strings.Join(hosts, "\n") + "\n"), nil
}

func checkNames(hosts []string) error {
	for _, host := range hosts {
		if !hostName.MatchString(host) {
			return fmt.Errorf("%q is not a host name", host)
		}
	}
	return nil
}

// Expand returns the hosts of a list such as "a[1-2,08-10],r[1-2]n[1-4],c1", in order and with any
// repeats. It refuses a list of more than 131,072.
func Expand(list string) ([]string, error) {
	var hosts []string
	inside, start := false, 0
	for i, r := range list + "," {
		switch {
		case r == '[' || r == ']':
			inside = r == '['
		case (r == ',' || r == ' ') && !inside || i == len(list):
			if i > start {
				more, err := expandPattern(list[start:i], maxHosts-len(hosts))
				if err != nil {
					return nil, fmt.Errorf("host list %.80q: %w", list, err)
				}
				hosts = append(hosts, more...)
			}
			start = i + 1
		}
	}
	return hosts, nil
}

func expandPattern(pattern string, room int) ([]string, error) {
	hosts := []string{""}
	for pattern != "" {
		var pieces []string
		if ranges, bracket := strings.CutPrefix(pattern, "["); bracket {
			ranges, rest, closed := strings.Cut(ranges, "]")
			if !closed {
				return nil, errors.New("has a [ without its ]")
			}
			var err error
			pieces, err = expandRanges(ranges)
			if err != nil {
				return nil, err
			}
			pattern = rest
		} else {
			text, _, _ := strings.Cut(pattern, "[")
			pieces, pattern = []string{text}, pattern[len(text):]
		}
		if len(pieces) > room/len(hosts) {
			return nil, errTooMany
		}
		longer := make([]string, 0, len(hosts)*len(pieces))
		for _, host := range hosts {
			for _, piece := range pieces {
				if len(host)+len(piece) > maxNameBytes {
					return nil, fmt.Errorf("has a name longer than %d bytes", maxNameBytes)
				}
				longer = append(longer, host+piece)
			}
		}
		hosts = longer
	}
	return hosts, checkNames(hosts)
}

func expandRanges(ranges string) ([]string, error) {
	var numbers []string
	for item := range strings.SplitSeq(ranges, ",") {
		match := hostRange.FindStringSubmatch(item)
		if match == nil {
			return nil, fmt.Errorf("%.20q is not a number or a range such as 1-4", item)
		}
		low, _ := strconv.Atoi(match[1])
		high := low
		if match[2] != "" {
			high, _ = strconv.Atoi(match[2])
		}
		if high < low {
			return nil, fmt.Errorf("the range %s runs backwards", item)
		}
		if len(numbers)+high-low >= maxHosts {
			return nil, errTooMany
		}
		for n := low; n <= high; n++ {
			numbers = append(numbers, padded(n, len(match[1])))
		}
	}
	return numbers, nil
}

func padded(n, width int) string { return fmt.Sprintf("%0*d", width, n) }

// Compress returns a host list that expands to hosts, in the same order. Only neighbours are merged.
func Compress(hosts []string) string {
	var items []string
	for len(hosts) > 0 {
		prefix, _ := splitNumber(hosts[0])
		var numbers []string
		for _, host := range hosts {
			p, digits := splitNumber(host)
			if p != prefix || digits == "" {
				break
			}
			numbers = append(numbers, digits)
		}
		if len(numbers) < 2 {
			items, hosts = append(items, hosts[0]), hosts[1:]
			continue
		}
		items, hosts = append(items, prefix+"["+compressNumbers(numbers)+"]"), hosts[len(numbers):]
	}
	return strings.Join(items, ",")
}

// splitNumber cuts up to nine digits from the end of a name.
func splitNumber(host string) (prefix, digits string) {
	at := max(len(strings.TrimRight(host, "0123456789")), len(host)-9)
	return host[:at], host[at:]
}

func compressNumbers(numbers []string) string {
	var ranges []string
	for len(numbers) > 0 {
		item := numbers[0]
		low, _ := strconv.Atoi(item)
		n := 1
		for n < len(numbers) && numbers[n] == padded(low+n, len(item)) {
			n++
		}
		if n > 1 {
			item += "-" + numbers[n-1]
		}
		ranges, numbers = append(ranges, item), numbers[n:]
	}
	return strings.Join(ranges, ",")
}
