package transport

import (
	"bytes"
	"testing"
	"time"
)

func TestOnlyASlowLinkGetsCompressedBlocks(t *testing.T) {
	for _, test := range []struct {
		each, pause time.Duration
		want        bool
	}{{time.Millisecond, 0, false}, {time.Millisecond, time.Second, false}, {20 * time.Millisecond, 0, true}} {
		var speed linkSpeed
		now, slow := time.Now(), false
		for i := range 1000 {
			slow = speed.begin(now)
			if i == 0 && slow {
				t.Error("it judged an unused link")
			}
			speed.end(now.Add(test.each), blockSize)
			now = now.Add(test.each + test.pause)
		}
		if slow != test.want {
			t.Errorf("%+v: got %v", test, slow)
		}
	}
}

func TestPackedBlocks(t *testing.T) {
	text := bytes.Repeat([]byte("a line of text\n"), blockSize/16)
	data, packed := pack(bytes.Clone(text))
	if block, err := unpack(data); !packed || err != nil || !bytes.Equal(block, text) {
		t.Errorf("text did not come back: %v", err)
	}
	if data, packed := pack(noise(blockSize)); packed || !bytes.Equal(data, noise(blockSize)) {
		t.Error("noise was not left as it is")
	}
	if _, err := unpack(packer().EncodeAll(make([]byte, 100*blockSize), nil)); err == nil {
		t.Error("it unpacked a hundred blocks in the place of one")
	}
}
