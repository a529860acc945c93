package command

import (
	"bytes"
	"cmp"
	"slices"
	"strings"
)

// A Masker replaces secrets in a stream with their names, as in [secret HF_TOKEN], even where one is split
// between two pieces. It is not safe for concurrent use.
type Masker struct {
	// secrets has the longest first, since one may contain another.
	secrets []secret
	// held is the end of the stream so far, which may be the start of a secret.
	held []byte
}

type secret struct{ value, mask []byte }

// Masker returns a new masker of the command's secrets.
func (s Setup) Masker() *Masker {
	m := &Masker{}
	if len(s.Secrets) == 0 {
		return m
	}
	env := newEnvironment(s.Env)
	for _, name := range s.Secrets {
		// A value that was read from a file may end in a line break, which programs strip.
		if value := strings.TrimSpace(env[name]); value != "" {
			m.secrets = append(m.secrets, secret{[]byte(value), []byte("[secret " + name + "]")})
		}
	}
	slices.SortStableFunc(m.secrets, func(a, b secret) int { return cmp.Compare(len(b.value), len(a.value)) })
	return m
}

// Next takes a piece of the stream, and returns what is now safe to write.
func (m *Masker) Next(piece []byte) []byte {
	if len(m.secrets) == 0 {
		return piece
	}
	return m.mask(append(m.held, piece...), true)
}

// Rest returns what was held back, once the stream has ended.
func (m *Masker) Rest() []byte { return m.mask(m.held, false) }

// Text masks a whole text.
func (m *Masker) Text(text string) string { return string(m.mask([]byte(text), false)) }

func (m *Masker) mask(data []byte, moreMayCome bool) (safe []byte) {
	m.held = nil
	safe = make([]byte, 0, len(data))
	for len(data) > 0 {
		found, partly := m.secretAtStart(data, moreMayCome)
		switch {
		case partly:
			m.held = slices.Clone(data)
			return safe
		case found != nil:
			safe = append(safe, found.mask...)
			data = data[len(found.value):]
		default:
			safe = append(safe, data[0])
			data = data[1:]
		}
	}
	return safe
}

// secretAtStart finds the secret that data starts with, or reports that data ends partway through one.
func (m *Masker) secretAtStart(data []byte, moreMayCome bool) (found *secret, partly bool) {
	for i := range m.secrets {
		value := m.secrets[i].value
		switch {
		case value[0] != data[0]:
		case bytes.HasPrefix(data, value):
			return &m.secrets[i], false
		case moreMayCome && bytes.HasPrefix(value, data):
			return nil, true
		}
	}
	return nil, false
}
