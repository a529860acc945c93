package spec

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"strings"
)

// checkPattern only parses a progress pattern. Compiling finds no further fault, and its cost grows
// with every counted repeat, such as {1000}.
func checkPattern(text string) error {
	tree, err := syntax.Parse(text, syntax.Perl)
	if err != nil {
		return fmt.Errorf("%w; use RE2 syntax, in single quotes", err)
	}
	if strings.Join(tree.CapNames(), "") == "" {
		return errors.New(`the pattern has no named group; write one as in 'loss=(?P<loss>\S+)'`)
	}
	return nil
}

// UsablePatterns counts the progress patterns, from the first, that together stay within
// maxPatternSteps. The others are not matched: that loses figures in status, and no work.
func UsablePatterns(patterns []string) int {
	total := 0
	for i, pattern := range patterns {
		if tree, err := syntax.Parse(pattern, syntax.Perl); err == nil {
			total += steps(tree) + classSteps(tree)
		}
		if total > maxPatternSteps {
			return i
		}
	}
	return len(patterns)
}

// CompilePatterns compiles the usable ones of a group's progress patterns.
func CompilePatterns(patterns []string) []*regexp.Regexp {
	var compiled []*regexp.Regexp
	for _, pattern := range patterns[:UsablePatterns(patterns)] {
		if re, err := regexp.Compile(pattern); err == nil { // submit has refused the others
			compiled = append(compiled, re)
		}
	}
	return compiled
}

// steps estimates the instructions of a compiled pattern. The parser has refused a pattern for
// which that would overflow.
func steps(re *syntax.Regexp) int {
	total := 1
	if re.Op == syntax.OpLiteral {
		total = len(re.Rune)
	}
	for _, sub := range re.Sub {
		total += steps(sub)
	}
	if re.Op == syntax.OpRepeat {
		total *= max(re.Min, re.Max, 1)
	}
	return total
}

// classSteps is the memory of a pattern's character classes, in steps. Repeats share it.
func classSteps(re *syntax.Regexp) int {
	const runesPerStep = 10
	total := 0
	if re.Op == syntax.OpCharClass {
		total = len(re.Rune) / runesPerStep
	}
	for _, sub := range re.Sub {
		total += classSteps(sub)
	}
	return total
}
