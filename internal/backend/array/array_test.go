package array

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]string{
		"3":            "[3] 0",
		"1,4-10:3%2":   "[1 4 7 10] 2",
		"[5,0-2,1%10]": "[0 1 2 5] 10",
		"":             "malformed",
		"5-1":          "malformed",
		"1-5:0":        "malformed",
		"1%x":          "malformed",
		"[1,3,5...":    "malformed",
		"0-999999999":  "too many",
	} {
		indexes, err := Parse(text)
		list, fits := indexes.List(100)
		got := fmt.Sprint(list, " ", indexes.Throttle)
		if err != nil {
			got = "malformed"
		} else if !fits {
			got = "too many"
		}
		if got != want {
			t.Errorf("%q: want %s, got %s", text, want, got)
		}
	}
}

func TestWhatIsWrittenReadsBack(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		want := slices.Sorted(slices.Values(random.Perm(12)[:1+random.IntN(8)]))
		whole, elements := SplitID(ElementID("7;far", want...))
		for _, text := range []string{Format(want), elements} {
			indexes, err := Parse(text)
			got, _ := indexes.List(100)
			if err != nil || whole != "7;far" || !slices.Equal(got, want) {
				t.Fatalf("%v was written as %q of %q, and read as %v (%v)", want, text, whole, got, err)
			}
			for index := range 12 {
				if indexes.Contains(index) != slices.Contains(want, index) {
					t.Fatalf("%q is wrong about %d", text, index)
				}
			}
		}
	}
}

func TestOtherIDsAreNoArrays(t *testing.T) {
	for _, id := range []string{"7", "7;far_away", "my_box/0", "run_a.1.fedsub-x", ""} {
		if whole, elements := SplitID(id); whole != id || elements != "" {
			t.Errorf("%q is split into %q and %q", id, whole, elements)
		}
	}
}
