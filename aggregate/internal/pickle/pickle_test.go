package pickle

import (
	"bytes"
	"math"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

func decode(text string) (any, error) { return NewDecoder(strings.NewReader(text)).Decode() }

var everything = Tuple{
	nil, true, false, int64(-1), int64(math.MinInt64), int64(1 << 31), 0.25, "ü", &List{[]any{Tuple{}}},
	&Dict{Items: []Item{{int64(1), "a"}}}, &Call{Global{"os", "system"}, Tuple{Persistent{"id"}}},
}

func TestEncodedValuesDecode(t *testing.T) {
	got, err := decode(string(Encode(everything)))
	if diff := cmp.Diff(everything, got, cmpopts.EquateEmpty()); err != nil || diff != "" {
		t.Errorf("%v %s", err, diff)
	}
}

func TestShortLongsKeepTheirSign(t *testing.T) {
	got, err := decode("\x8a\x00\x8a\x01\xff\x8a\x05\x00\x00\x00\x80\x00\x87.")
	if diff := cmp.Diff(Tuple{int64(0), int64(-1), int64(1 << 31)}, got); err != nil || diff != "" {
		t.Errorf("%v %s", err, diff)
	}
}

func TestWideIntegersAreHandedOn(t *testing.T) {
	const largestSeed = "\x80\x02\x8a\x09\xff\xff\xff\xff\xff\xff\xff\xff\x00."
	got, err := decode(largestSeed)
	if err != nil || !(Item{got, got}).Plain(new(100)) || string(Encode(got)) != largestSeed {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestHostilePicklesAreRefused(t *testing.T) {
	for text, words := range map[string]string{
		"":                                     "cut off",
		"X\xff\xff\xff\xff":                    "cut off",
		"\x8e\xff\xff\xff\xff\xff\xff\xff\xff": "cut off",
		"Nr\xff\xff\xff\x7f.":                  "malformed",
		"h\x00.":                               "malformed",
		"N(\x85.":                              "malformed",
		"}(Nu.":                                "malformed",
		"I1\n.":                                "opcode 0x49",
		strings.Repeat("N0", maxSteps/2+1):     "steps",
	} {
		if _, err := decode(text); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("%.20q: got %v, want %q", text, err, words)
		}
	}
}

func TestPlainStopsOnCyclesAndBlowUps(t *testing.T) {
	cycle := &List{}
	cycle.Items = []any{cycle}
	var doubling any = "x"
	for range 30 {
		doubling = Tuple{doubling, doubling}
	}
	for i, value := range []any{cycle, doubling, "\xff", Opaque("set"), &Call{}, &Dict{Items: []Item{{&List{}, nil}}}} {
		if (Item{"key", value}).Plain(new(1 << 20)) {
			t.Errorf("value %d passed as plain", i)
		}
	}
}

// FuzzDecode checks that whatever passes as plain is written and read back the same.
func FuzzDecode(f *testing.F) {
	f.Add(Encode(everything))
	f.Add(Encode(everything[:10]))
	f.Add([]byte("\x80\x04\x95\x00\x00\x00\x00\x00\x00\x00\x00]\x94(\x8c\x01a\x94h\x01\x8f(K\x01\x90e."))
	f.Fuzz(func(t *testing.T, data []byte) {
		value, err := decode(string(data))
		if err != nil || !(Item{Value: value}).Plain(new(1<<16)) {
			return
		}
		again, err := decode(string(Encode(value)))
		if err != nil || !bytes.Equal(Encode(again), Encode(value)) {
			t.Fatalf("%q changed on the way: %v", data, err)
		}
	})
}
