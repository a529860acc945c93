package machine

import (
	"net"
	"sync"
	"sync/atomic"
)

// A Route is one of the two ways in to a machine's sshd.
type Route int

const (
	Direct Route = iota
	Proxy
)

// Port returns the route's port on 127.0.0.1.
func (m *Machine) Port(r Route) int { return m.ports.listeners[r].Addr().(*net.TCPAddr).Port }

// Block makes a route drop new connections, as a firewall might, or opens it again.
func (m *Machine) Block(r Route, blocked bool) { m.ports.blocked[r].Store(blocked) }

// CutConnections breaks every open connection. The machine runs on, and takes new ones.
func (m *Machine) CutConnections() { m.ports.cut() }

// CutAfter calls CutConnections once, when that many more bytes have passed in either direction.
func (m *Machine) CutAfter(bytes int64) { m.ports.fuse.Store(max(bytes, 1)) }

// Traffic returns the bytes that the machine has received and sent over SSH.
func (m *Machine) Traffic() (received, sent int64) {
	return m.ports.received.Load(), m.ports.sent.Load()
}

// ports relays connections to sshd, which lets them be counted and cut, and keeps a machine's
// addresses the same across restarts.
type ports struct {
	listeners      [2]net.Listener
	blocked        [2]atomic.Bool
	received, sent atomic.Int64
	fuse           atomic.Int64 // bytes until a cut, while positive

	inbound, outbound throttle

	mu   sync.Mutex
	sshd string // its address, or empty while the machine is off
	open map[net.Conn]bool
}

func (p *ports) listen() error {
	p.open = map[net.Conn]bool{}
	for r := range p.listeners {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return err
		}
		p.listeners[r] = listener
		go func() {
			for {
				client, err := listener.Accept()
				if err != nil {
					return
				}
				go p.relay(client, Route(r))
			}
		}()
	}
	return nil
}

func (p *ports) route(sshd string) {
	p.mu.Lock()
	p.sshd = sshd
	p.mu.Unlock()
	p.cut()
}

func (p *ports) cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for client := range p.open {
		client.Close()
	}
}

func (p *ports) close() {
	for _, listener := range p.listeners {
		if listener != nil {
			listener.Close()
		}
	}
}

func (p *ports) relay(client net.Conn, r Route) {
	p.mu.Lock()
	sshd := p.sshd
	p.open[client] = true
	p.mu.Unlock()
	defer func() {
		client.Close()
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.open, client)
	}()
	if sshd == "" || p.blocked[r].Load() {
		return
	}
	server, err := net.Dial("tcp", sshd)
	if err != nil {
		return
	}
	go func() {
		p.pump(server, client, &p.received, &p.inbound)
		server.Close()
	}()
	p.pump(client, server, &p.sent, &p.outbound)
}

func (p *ports) pump(to, from net.Conn, count *atomic.Int64, link *throttle) {
	buffer := make([]byte, 256<<10)
	for {
		n, err := from.Read(buffer[:link.portion(len(buffer))])
		link.carry(n)
		count.Add(int64(n))
		if left := p.fuse.Add(-int64(n)); left <= 0 && left+int64(n) > 0 {
			p.cut()
			return
		}
		if _, writeErr := to.Write(buffer[:n]); err != nil || writeErr != nil {
			return
		}
	}
}
