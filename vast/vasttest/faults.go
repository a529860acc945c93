package vasttest

import (
	"fmt"
	"net/http"
	"strconv"
	"time"
)

// A Fault is a way for a request to go wrong. The request has no effect unless the name ends in After
// or its comment says so.
type Fault string

// Faults of any call.
const (
	BadKey          Fault = "bad key, as a 404"
	BadKey401       Fault = "bad key, as a 401"
	BadKey403       Fault = "bad key, as a 403"
	TwoFactor       Fault = "two-factor login needed"
	SessionExpired  Fault = "two-factor session expired"
	RateLimit       Fault = "rate limit with Retry-After"
	RateLimitDetail Fault = "rate limit with a detail"
	RateLimitText   Fault = "rate limit in plain text"
	Gateway         Fault = "502"
	Unavailable     Fault = "503"
	GatewayAfter    Fault = "504 after the effect"
	GarbledAfter    Fault = "half an answer after the effect"
	Drop            Fault = "dropped connection"
	DropAfter       Fault = "dropped connection after the effect"
	Hang            Fault = "no answer until the client gives up"
	HangAfter       Fault = "no answer after the effect"
	Refusal         Fault = "200 with success false"
)

// Faults of one call.
const (
	SearchQuota       Fault = "search: daily quota spent"
	TakenOffers       Fault = "search: lists offers that are taken"
	OfferGone         Fault = "create: offer gone, as a 400"
	OfferGone404      Fault = "create: offer gone, as a 404"
	OfferGone410      Fault = "create: offer gone, as a 410"
	GPUConflict       Fault = "create: GPU conflict"
	NoCredit          Fault = "create: no credit"
	SpendLimit        Fault = "create: spend limit"
	BadArgs           Fault = "create: invalid arguments"
	RefusedButCreated Fault = "create: refused, yet makes a stopped instance"
	NeverAppears      Fault = "create: succeeds, yet makes nothing"
	EmptyList         Fault = "list: empty though instances exist"
	ShowAsList        Fault = "show: wrapped in a list, without ports"
	ChargesLag        Fault = "charges: only half of each has been billed yet"
	StartQueued       Fault = "manage: the GPU is taken, so a start is queued"
)

// Always, as a number of times, lasts until Heal.
const Always = -1

type injected struct {
	fault Fault
	times int
}

// Inject makes the next requests of a kind meet a fault, after any injected earlier. The empty Fault
// lets that many through.
func (s *Server) Inject(call Call, fault Fault, times int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if times != 0 {
		s.faults[call] = append(s.faults[call], injected{fault, times})
	}
}

// Heal removes the faults and flaws that are still to come.
func (s *Server) Heal() {
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(s.faults)
	s.flaws = nil
}

func (s *Server) nextFault(call Call) Fault {
	queue := s.faults[call]
	if len(queue) == 0 {
		return ""
	}
	queue[0].times--
	if queue[0].times == 0 {
		s.faults[call] = queue[1:]
	}
	return queue[0].fault
}

// answer returns what vast has been seen to send for the fault.
func (f Fault) answer(q *request) response {
	status := map[Fault]int{
		BadKey: 404, BadKey401: 401, BadKey403: 403, Gateway: 502, Unavailable: 503, GatewayAfter: 504, OfferGone: 400, OfferGone404: 404,
	}[f]
	switch f {
	case BadKey, BadKey401, BadKey403:
		return refuse(status, "auth_error", "Invalid user key")
	case TwoFactor:
		return response{status: 401, body: object{"msg": "This action requires Two Factor Authentication."}}
	case SessionExpired:
		return response{status: 404, body: object{"success": false, "msg": "Session expired. Please log in again."}}
	case RateLimit:
		return response{
			status: 429,
			body:   object{"error": "HTTPTooManyRequests", "msg": "API requests too frequent", "retry_after": 10, "limit": 5, "remaining": 0},
			header: http.Header{
				"Retry-After": {"10"}, "X-Ratelimit-Limit": {"5.0"}, "X-Ratelimit-Remaining": {"0"},
				"X-Ratelimit-Reset": {strconv.FormatInt(time.Now().Unix()+10, 10)},
			},
		}
	case RateLimitDetail:
		return response{status: 429, body: object{"detail": "API requests too frequent endpoint threshold=4.5"}}
	case RateLimitText:
		return response{status: 429, body: "API requests too frequent"}
	case Gateway, Unavailable, GatewayAfter:
		return response{status: status, body: "<html>" + http.StatusText(status) + "</html>"}
	case GarbledAfter:
		return response{status: 200, body: `{"success": tr`}
	case SearchQuota:
		return response{status: 429, body: object{
			"error": "search_quota_exceeded", "msg": "Daily search row quota exhausted", "retry_after": 3600, "limit": 20000, "remaining": 0,
		}}
	case OfferGone, OfferGone404:
		return refuse(status, "invalid_args", fmt.Sprintf("error 404/3603: no_such_ask  Instance type by id %d is not available.", q.ID))
	case OfferGone410:
		return refuse(410, "no_such_ask", fmt.Sprintf("error 410/3907: no_such_ask Instance type %d is no longer available.", q.ID))
	case GPUConflict:
		return refuse(400, "invalid_args", "GPU conflict")
	case NoCredit:
		return response{status: 400, body: object{"error": "insufficient_credit", "msg": "Your account lacks credit; see the billing page."}}
	case SpendLimit:
		return refuse(400, "spend_rate_limit", "This account may not spend at that rate yet.")
	case BadArgs:
		return refuse(400, "invalid_args", "error 400/3471: Invalid args: len(image) > 1024, or len(args) > 16384, or len(label) > 256")
	}
	return ok(object{"success": false})
}

// A Flaw is something wrong with an instance.
type Flaw string

// Flaws of an instance from its creation, for Spoil.
const (
	NeverBoots   Flaw = "loads for ever"
	BadImage     Flaw = "the image cannot be pulled"
	CannotStart  Flaw = "the container cannot start"
	BornStopped  Flaw = "stopped from the start"
	Overpriced   Flaw = "costs three times its offer"
	NoKey        Flaw = "the container gets no API key"
	NoCurl       Flaw = "the image has no curl"
	NoHTTPTools  Flaw = "the image has no curl, wget or python3"
	KeyIgnored   Flaw = "attached keys are not installed"
	BadKeyModes  Flaw = "authorized_keys has modes that sshd rejects"
	NoDirectPort Flaw = "the direct port is never listed"
)

// Flaws for Spoil or, later in an instance's life, for Afflict.
const (
	NoRoute       Flaw = "the instance cannot reach the API"
	BrokenGPU     Flaw = "nvidia-smi fails"
	DirectBlocked Flaw = "the direct port drops connections"
	SSHBlocked    Flaw = "both ports drop connections"
	Ghost         Flaw = "shows as a record with a null status once destroyed"
)

// Flaws that end a running instance, for Afflict.
const (
	Outbid        Flaw = "outbid: exited, with every state stopped"
	OutbidWaiting Flaw = "outbid: stopped, and meant to run"
	Exited        Flaw = "the container crashed"
	Frozen        Flaw = "frozen"
	Offline       Flaw = "the host disconnected"
	Unknown       Flaw = "the host is silent"
)

// Spoil gives the next instances created one flaw each, in order. The empty Flaw leaves one sound.
func (s *Server) Spoil(flaws ...Flaw) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.flaws = append(s.flaws, flaws...)
}

// Afflict replaces an instance's flaw, and returns when its machine has followed. The empty Flaw mends
// it: an outbid instance resumes, and runs its start script again.
func (s *Server) Afflict(id int64, flaw Flaw) {
	s.mu.Lock()
	s.settle()
	r := s.find(id)
	if r != nil && r.exists() {
		r.flaw = flaw
		s.logf(r, "%s", r.status().actual)
	}
	s.mu.Unlock()
	if r != nil {
		s.power(r)
	}
}
