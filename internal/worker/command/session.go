package command

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"time"
)

// The resident protocol is lines of JSON on the Unix socket that agentVariable names, where a
// leading "@" means an abstract one. Each process of the command opens with
//
//	{"protocol": 1, "processes": N, "versions": {...}}
//
// It is then sent {"env": {...}} for the current task and every later one, and answers each with
// {"done": true}. A task is finished after N answers. The end of the stream means no more tasks.
const (
	agentVariable = "FEDSUB_AGENT"
	protocol      = 1
)

// streamEndWait bounds the wait for the end of a stream that a stray process still holds open.
const streamEndWait = time.Second

type message struct {
	Protocol  int               `json:"protocol"`
	Processes int               `json:"processes"`
	Versions  map[string]string `json:"versions"`
	Done      bool              `json:"done"`
}

// peer is one connected process.
type peer struct {
	conn *net.UnixConn
	pid  int  // zero: unknown
	owes bool // it has the current task and has not answered
}

// event is a line from a peer or, if line is nil, the end of its stream.
type event struct {
	from *peer
	line []byte
}

// session is the protocol's state for one start of the command. Apart from events and closed, it
// belongs to the Runner's goroutine.
type session struct {
	address  string
	listener *net.UnixListener
	remove   func()
	events   chan event
	closed   chan struct{}

	peers     map[*peer]bool
	processes int // zero until the first greeting
	versions  map[string]string
	task      map[string]string
	answers   int
}

func newSession() *session {
	return &session{events: make(chan event), closed: make(chan struct{}), peers: map[*peer]bool{}}
}

func (s *session) listen() (err error) {
	s.address, s.remove, err = socketAddress()
	if err != nil {
		return err
	}
	s.listener, err = net.ListenUnix("unix", &net.UnixAddr{Name: s.address})
	if err != nil {
		s.remove()
		return err
	}
	go func() {
		for {
			conn, err := s.listener.AcceptUnix()
			if errors.Is(err, net.ErrClosed) {
				return
			} else if err != nil { // out of descriptors, for now
				time.Sleep(100 * time.Millisecond)
				continue
			}
			go s.read(conn)
		}
	}()
	return nil
}

func (s *session) read(conn *net.UnixConn) {
	defer conn.Close()
	p, ours := &peer{conn: conn}, false
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { p.pid, ours = identify(int(fd)) })
	}
	if !ours {
		return
	}
	for lines := bufio.NewScanner(conn); ; {
		e := event{from: p}
		if lines.Scan() {
			e.line = append([]byte{}, lines.Bytes()...)
		}
		select {
		case s.events <- e:
		case <-s.closed:
			return
		}
		if e.line == nil {
			return
		}
	}
}

func (s *session) resident() bool { return s.processes > 0 }

func (s *session) finished() bool { return s.resident() && s.answers >= s.processes }

func (s *session) begin(task map[string]string) {
	s.task, s.answers = map[string]string{}, 0
	maps.Copy(s.task, task)
	for p := range s.peers {
		s.send(p)
	}
}

// send ignores errors: a peer that has gone shows as the end of its stream.
func (s *session) send(p *peer) {
	p.owes = true
	_ = json.NewEncoder(p.conn).Encode(map[string]any{"env": s.task})
}

// handle's error completes the sentence "the command ...".
func (s *session) handle(e event) error {
	p := e.from
	if e.line == nil {
		if p.owes && !s.finished() {
			s.answers = 0 // a launcher that restarts one process restarts them all
		}
		delete(s.peers, p)
		return nil
	}
	var m message
	if err := json.Unmarshal(e.line, &m); err != nil {
		return fmt.Errorf("sent %s something that is not JSON: %w", agentVariable, err)
	}
	switch {
	case s.peers[p]:
		if m.Done && p.owes {
			p.owes = false
			s.answers++
		}
	case m.Protocol != protocol:
		return fmt.Errorf("uses a fedsub.py of protocol %d, not %d; delete your copy, so that fedsub's own is imported", m.Protocol, protocol)
	case len(s.peers) >= m.Processes:
		return fmt.Errorf("entered fedsub.rounds in more processes than the %d it announced; start several with torchrun", m.Processes)
	default:
		s.peers[p], s.processes, s.versions = true, m.Processes, m.Versions
		s.send(p)
	}
	return nil
}

func (s *session) pids() (pids []int) {
	for p := range s.peers {
		if p.pid > 0 {
			pids = append(pids, p.pid)
		}
	}
	return pids
}

// dismiss tells the peers that there are no more tasks.
func (s *session) dismiss() {
	for p := range s.peers {
		_ = p.conn.CloseWrite()
	}
}

// close counts the answers that ended processes left in their streams, and frees the socket.
func (s *session) close() {
	if s.listener != nil {
		s.listener.Close()
		s.remove()
	}
	for p := range s.peers {
		_ = p.conn.SetReadDeadline(time.Now().Add(streamEndWait))
	}
	for len(s.peers) > 0 {
		if e := <-s.events; s.peers[e.from] {
			_ = s.handle(e)
		}
	}
	close(s.closed)
}
