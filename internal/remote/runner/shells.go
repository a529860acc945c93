package runner

import (
	"context"
	"errors"
	"io"
	"path/filepath"
	"sync"

	"github.com/fedsub/fedsub/internal/shell"
)

// shellFile, in an attempt's folder, holds the name of the socket on which its runner takes shell sessions.
const shellFile = "shell.json"

var errNoSession = errors.New("the shell has ended")

// shellSessions are the streams to runners that one connection has opened. They end with it.
type shellSessions struct {
	server *Server

	mu      sync.Mutex
	lastID  int
	streams map[int]io.ReadWriteCloser
}

func (s *shellSessions) open(_ context.Context, a Attempt) (id int, err error) {
	var socket string
	if load(filepath.Join(s.server.path(a.Dir()), shellFile), &socket) != nil {
		return 0, errors.New("its command has not started yet, or was started by an older fedsub")
	}
	stream, err := shell.Dial(socket)
	if err != nil {
		return 0, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastID++
	s.streams[s.lastID] = stream
	return s.lastID, nil
}

func (s *shellSessions) find(id int) (stream io.ReadWriteCloser, found bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	stream, found = s.streams[id]
	return stream, found
}

func (s *shellSessions) read(ctx context.Context, id int) ([]byte, error) {
	stream, found := s.find(id)
	if !found {
		return nil, nil
	}
	defer context.AfterFunc(ctx, func() { s.drop(id) })()
	data := make([]byte, 256<<10)
	n, _ := stream.Read(data) // An error comes without data, which means the end.
	return data[:n], nil
}

func (s *shellSessions) write(ctx context.Context, input ShellInput) (ok bool, err error) {
	stream, found := s.find(input.ID)
	if !found {
		return false, errNoSession
	}
	defer context.AfterFunc(ctx, func() { s.drop(input.ID) })()
	_, err = stream.Write(input.Data)
	return err == nil, err
}

func (s *shellSessions) close(_ context.Context, id int) (ok bool, _ error) {
	s.drop(id)
	return true, nil
}

func (s *shellSessions) drop(id int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if stream, found := s.streams[id]; found {
		_ = stream.Close()
		delete(s.streams, id)
	}
}

func (s *shellSessions) dropAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, stream := range s.streams {
		_ = stream.Close()
	}
	clear(s.streams)
}
