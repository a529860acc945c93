package transport

import (
	"context"
	"io"
	"sync/atomic"
)

// A Meter counts bytes.
type Meter struct{ Sent, Received atomic.Int64 }

type meteredWriter struct {
	io.WriteCloser
	count *atomic.Int64
}

func (w meteredWriter) Write(p []byte) (int, error) {
	n, err := w.WriteCloser.Write(p)
	w.count.Add(int64(n))
	return n, err
}

type meteredReader struct {
	io.Reader
	count *atomic.Int64
}

func (r meteredReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	r.count.Add(int64(n))
	return n, err
}

type meterKey struct{}

// Counting returns a context whose requests and their answers are counted, on whatever connection.
func (m *Meter) Counting(ctx context.Context) context.Context {
	return context.WithValue(ctx, meterKey{}, m)
}

// count adds to the context's meter, if it has one.
func count(ctx context.Context, sent, received int) {
	if m, ok := ctx.Value(meterKey{}).(*Meter); ok {
		m.Sent.Add(int64(sent))
		m.Received.Add(int64(received))
	}
}
