package vasttest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A Call is one of the API's endpoints.
type Call string

const (
	Search  Call = "search"
	Create  Call = "create"
	List    Call = "list" // one page
	Show    Call = "show"
	Destroy Call = "destroy"
	Manage  Call = "manage" // stop, start or label
	Attach  Call = "attach"
	Rebid   Call = "rebid"
	Logs    Call = "logs"
	Account Call = "account"
	Charges Call = "charges"
	AddKey  Call = "add key"
	// SelfShow and SelfDestroy are made with an instance's own key. They have their own counts and
	// faults, so a watchdog never uses up what a test meant for the account's client.
	SelfShow    Call = "self show"
	SelfDestroy Call = "self destroy"
)

var gaps = map[Call]float64{ // in seconds
	Search: 6, Create: 4.5, List: 1, Show: 2, SelfShow: 2, Destroy: 3, SelfDestroy: 3, Manage: 1, Rebid: 5.5,
}

// A Request is a call as a hook sees it.
type Request struct {
	Call  Call
	ID    int64  // the offer or instance in the path
	Label string // of a create
}

// Before sets a hook that runs before each request takes effect. It may block, and the request takes
// effect afterwards even if its client has gone. Nil removes it.
func (s *Server) Before(hook func(Request)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.before = hook
}

// After is like Before, but runs between a request's effect and its answer.
func (s *Server) After(hook func(Request)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.after = hook
}

// Count returns how many requests of a kind have arrived, refused ones included.
func (s *Server) Count(call Call) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.counts[call]
}

// Requests returns the method, address and body of each request so far, if Config.Record is set.
func (s *Server) Requests() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.recorded)
}

// SearchedRows returns how much of today's search quota is spent.
func (s *Server) SearchedRows() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.searchedRows
}

type object = map[string]any

type request struct {
	Request
	text  string // as Requests gives it
	key   string
	self  *rental // the instance whose key it is, if any
	query url.Values
	body  object
	fault Fault
}

type caller struct {
	call Call
	key  string
}

type response struct {
	status int
	body   any // a string is sent as it is
	header http.Header
	moved  *rental // its machine must be started or stopped
}

func ok(body object) response { return response{status: http.StatusOK, body: body} }

func refuse(status int, code, message string) response {
	return response{status: status, body: object{"success": false, "error": code, "msg": message}}
}

func (a response) write(w http.ResponseWriter) {
	for name, values := range a.header {
		w.Header()[name] = values
	}
	if text, isText := a.body.(string); isText {
		w.WriteHeader(a.status)
		_, _ = io.WriteString(w, text) // the client may have gone
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(a.status)
	_ = json.NewEncoder(w).Encode(a.body)
}

func (s *Server) routes() http.Handler {
	mux := http.NewServeMux()
	route := func(pattern string, call Call, act func(*request) response) {
		mux.HandleFunc(pattern+"{$}", func(w http.ResponseWriter, r *http.Request) { s.serve(w, r, call, act) })
	}
	route("POST /api/v0/bundles/", Search, s.search)
	route("PUT /api/v0/asks/{id}/", Create, s.create)
	route("GET /api/v1/instances/", List, s.list)
	route("GET /api/v0/instances/{id}/", Show, s.show)
	route("DELETE /api/v0/instances/{id}/", Destroy, s.on(s.destroy))
	route("PUT /api/v0/instances/{id}/", Manage, s.on(s.manage))
	route("POST /api/v0/instances/{id}/ssh/", Attach, s.on(s.attach))
	route("PUT /api/v0/instances/bid_price/{id}/", Rebid, s.on(s.rebid))
	route("PUT /api/v0/instances/request_logs/{id}/", Logs, s.on(s.logs))
	route("GET /api/v0/users/current/", Account, s.account)
	route("GET /api/v0/charges/", Charges, s.charges)
	route("POST /api/v0/ssh/", AddKey, s.addKey)
	mux.HandleFunc("GET /api/v0/instances/{$}", func(w http.ResponseWriter, _ *http.Request) {
		refuse(http.StatusGone, "deprecated_endpoint", "/api/v0/instances/ is deprecated. Use /api/v1/instances/ instead.").write(w)
	})
	mux.HandleFunc("GET /api/v0/gpu_names/unique/{$}", s.gpuNames)
	mux.HandleFunc("GET /logs/{id}", s.logFile)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/api/") && !strings.HasSuffix(r.URL.Path, "/") {
			r.URL.Path += "/"
			http.Redirect(w, r, r.URL.RequestURI(), http.StatusPermanentRedirect)
			return
		}
		mux.ServeHTTP(w, r)
	})
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request, call Call, act func(*request) response) {
	q := &request{Request: Request{Call: call}, query: r.URL.Query()}
	q.ID, _ = strconv.ParseInt(r.PathValue("id"), 10, 64)
	q.key = cmp.Or(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "), q.query.Get("api_key"))
	body, err := io.ReadAll(io.LimitReader(r.Body, 1<<20))
	q.text = fmt.Sprintf("%s %s %s", r.Method, r.URL, body)
	if err != nil || len(body) > 0 && json.Unmarshal(body, &q.body) != nil {
		refuse(http.StatusBadRequest, "invalid_args", "The body is not a JSON object.").write(w)
		return
	}
	q.Label, _ = q.body["label"].(string)

	before, after := s.arrive(q)
	if before != nil {
		before(q.Request)
	}
	answer, moved := s.apply(q, act)
	if moved != nil {
		s.power(moved)
	}
	if after != nil {
		after(q.Request)
	}
	switch q.fault {
	case Hang, HangAfter:
		<-r.Context().Done()
		fallthrough
	case Drop, DropAfter:
		panic(http.ErrAbortHandler)
	}
	answer.write(w)
}

func (s *Server) arrive(q *request) (before, after func(Request)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.rentals {
		if r.key == q.key {
			q.self = r
			q.Call = cmp.Or(map[Call]Call{Show: SelfShow, Destroy: SelfDestroy}[q.Call], q.Call)
		}
	}
	s.counts[q.Call]++
	if s.config.Record {
		s.recorded = append(s.recorded, q.text)
	}
	return s.before, s.after
}

func (s *Server) apply(q *request, act func(*request) response) (answer response, moved *rental) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.settle()
	if q.self != nil && q.self.flaw == NoRoute || s.closed() {
		q.fault = Drop
		return response{}, nil
	}
	if q.key != "" && q.key == s.config.ExpiredKey {
		return SessionExpired.answer(q), nil
	}
	if !s.authorized(q) {
		return BadKey.answer(q), nil
	}
	gap, who := time.Duration(gaps[q.Call]*s.config.Pace*float64(time.Second)), caller{q.Call, q.key}
	if time.Since(s.lastCall[who]) < gap {
		return response{status: http.StatusTooManyRequests, body: object{"detail": fmt.Sprint("API requests too frequent endpoint threshold=", gaps[q.Call])}}, nil
	}
	s.lastCall[who] = time.Now()

	q.fault = s.nextFault(q.Call)
	switch q.fault {
	case "", HangAfter, DropAfter, RefusedButCreated, NeverAppears, EmptyList, ShowAsList, TakenOffers, StartQueued, ChargesLag:
		answer = act(q)
		return answer, answer.moved
	case GatewayAfter, GarbledAfter:
		moved = act(q).moved
	}
	return q.fault.answer(q), moved
}

func (s *Server) authorized(q *request) bool {
	if q.self != nil {
		return q.self.ID == q.ID && q.self.exists() && (q.Call == SelfShow || q.Call == SelfDestroy || q.Call == Manage)
	}
	return q.key == s.Key || q.key == "" && q.Call == Search
}

// on makes a handler for the instance that the path names.
func (s *Server) on(act func(*request, *rental) response) func(*request) response {
	return func(q *request) response {
		if r := s.find(q.ID); r != nil && r.exists() {
			return act(q, r)
		}
		return refuse(http.StatusNotFound, "no_such_instance", fmt.Sprintf("Instance %d not found.", q.ID))
	}
}
