package closing

import (
	"maps"
	"slices"
	"strings"
)

// AgreedBuffers returns the buffers that most of the workers name. byRank has each worker's list.
// Buffers are not clipped, so one worker's word is not enough, however many clients it has trained.
func AgreedBuffers(byRank map[int][]string) (agreed []string) {
	votes := map[string]int{}
	for _, names := range byRank {
		for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
			votes[name]++
		}
	}
	for _, name := range slices.Sorted(maps.Keys(votes)) {
		if 2*votes[name] > len(byRank) {
			agreed = append(agreed, name)
		}
	}
	return agreed
}

var globSyntax = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`)

// LiteralGlobs turns tensor names into patterns that match only themselves.
func LiteralGlobs(names []string) []string {
	var globs []string
	for _, name := range names {
		globs = append(globs, globSyntax.Replace(name))
	}
	return globs
}
