package store

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/zeebo/xxh3"
)

// head is what the name of a cell's head file says: which value is current, and its checksum.
type head struct {
	// n counts the cell's versions. Version 0 is the zero value, and has no file.
	n          int
	nonce, sum string
}

func (h head) name() string { return fmt.Sprintf("head.%d.%s.%s", h.n, h.nonce, h.sum) }
func (h head) file() string { return fmt.Sprintf("%d.%s.json", h.n, h.nonce) }

// parseHeadName undoes head.name.
func parseHeadName(name string) (head, bool) {
	parts := strings.Split(name, ".")
	if len(parts) != 4 || parts[0] != "head" {
		return head{}, false
	}
	n, err := strconv.Atoi(parts[1])
	return head{n: n, nonce: parts[2], sum: parts[3]}, err == nil
}

// newestHead finds the head among a cell's names. A listing that races with the rename may show two, or none.
func newestHead(names []string) (newest head, found bool) {
	for _, name := range names {
		h, isHead := parseHeadName(name)
		if isHead && (!found || h.n > newest.n) {
			newest, found = h, true
		}
	}
	return newest, found
}

// parseValueName undoes head.file, but for the checksum.
func parseValueName(name string) (head, bool) {
	parts := strings.Split(name, ".")
	if len(parts) != 3 || parts[2] != "json" {
		return head{}, false
	}
	n, err := strconv.Atoi(parts[0])
	return head{n: n, nonce: parts[1]}, err == nil
}

func checksum(data []byte) string { return strconv.FormatUint(xxh3.Hash(data), 36) }
