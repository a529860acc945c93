package spec

import "testing"

func TestWireBytes(t *testing.T) {
	for _, test := range []struct {
		compress           string
		size, values, want int64
	}{
		{"", 4096, 0, 4096}, {CompressNone, 4096, 0, 4096}, {CompressLossless, 5000, 0, 4000},
		{CompressInt8, 4096, 0, 1040}, {CompressInt4, 4096, 0, 528}, {CompressInt4, 4096, 2048, 1056}, {CompressInt8, 4096, 4096, 4096},
	} {
		if got := (&Federate{Compress: test.compress}).WireBytes(test.size, test.values); got != test.want {
			t.Errorf("%+v: got %d", test, got)
		}
	}
}
