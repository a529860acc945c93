package view

import "testing"

func TestEqualPatternsAreCompiledOnce(t *testing.T) {
	var patterns compiledPatterns
	first, other, again := patterns.of([]string{"(?P<a>a)"}), patterns.of([]string{"(?P<b>b)"}), patterns.of([]string{"(?P<a>a)"})
	if first[0] != again[0] || other[0].String() != "(?P<b>b)" {
		t.Errorf("got %p, %v and %p", first[0], other, again[0])
	}
}
