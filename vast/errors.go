package vast

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// Every failed call matches, by errors.Is, exactly one of ErrRejected and ErrUnclear.
var (
	// ErrRejected means that the call surely had no effect: it was refused, or never sent.
	ErrRejected = errors.New("the call had no effect")
	// ErrUnclear means that the call may have had its effect. After a Create, look for the label.
	ErrUnclear = errors.New("the outcome is unknown")
)

// A failed call also matches one of these when vast gave the cause.
var (
	ErrOfferGone   = errors.New("the offer has been taken")
	ErrNoCredit    = errors.New("the account is out of credit or at its spend limit; see vast's billing page")
	ErrAuth        = errors.New("the key was refused; set VAST_API_KEY to one with the misc, user_read, instance_read and instance_write permissions")
	ErrRateLimited = errors.New("too many requests; try again shortly")
	ErrSearchQuota = errors.New("the daily search quota is spent; it resets at midnight UTC")
)

// ErrSessionExpired is the refusal of a two-factor session's key, which lasts a week. It matches ErrAuth too.
var ErrSessionExpired error = sessionExpired{}

type sessionExpired struct{}

func (sessionExpired) Error() string {
	return "the two-factor session has expired; log in again with vast's CLI, or put a permanent key in ~/.config/vastai/vast_api_key"
}

func (sessionExpired) Is(target error) bool { return target == ErrAuth }

var errNoInstance = errors.New("no such instance")

// An Error is a failed call. Its text holds no key and no control character.
type Error struct {
	Status     int           // the HTTP status; 0 if there was no usable answer
	Code       string        // vast's name for the failure, if it gave one
	Message    string        // vast's words, or why there was no answer
	RetryAfter time.Duration // how long vast asked the caller to wait

	op       string
	contract InstanceID // an instance that a refused create made all the same
	cause    error
	unclear  bool
}

func (e *Error) Error() string {
	said := cmp.Or(e.Message, e.Code, "no reason given")
	if e.Status == 0 {
		return fmt.Sprintf("vast: %s: %s", e.op, said)
	}
	said = fmt.Sprintf("HTTP %d: %s", e.Status, said)
	if e.contract != 0 {
		said += fmt.Sprintf(", yet it made instance %d", e.contract)
	}
	if e.cause != nil {
		return fmt.Sprintf("vast: %s: %v (%s)", e.op, e.cause, said)
	}
	return fmt.Sprintf("vast: %s: %s", e.op, said)
}

// Is reports whether the error is of the class target.
func (e *Error) Is(target error) bool {
	if e.unclear {
		return target == ErrUnclear || errors.Is(e.cause, target)
	}
	return target == ErrRejected || errors.Is(e.cause, target)
}

// passing reports whether the same call may well succeed in a moment.
func (e *Error) passing() bool {
	return errors.Is(e.cause, ErrRateLimited) || e.cause == nil && e.Status >= 500
}

func (e *endpoint) garbled(what string) *Error {
	return &Error{op: e.name, Message: "the answer has " + what, unclear: true}
}

// classify returns the failure in an answer, or nil. The body decides before the status: a 200 can
// be a refusal, and a 404 can mean a bad key, a taken offer or a destroyed instance.
func classify(status int, header http.Header, body []byte) *Error {
	var answer struct {
		Success                     any
		Error, Msg, Message, Detail text
		Contract                    number `json:"new_contract"`
		RetryAfter                  number `json:"retry_after"`
	}
	isJSON := json.Unmarshal(body, &answer) == nil
	if status/100 == 2 && answer.Success != false && (answer.Error == "" || answer.Success == true) {
		return nil
	}
	e := &Error{
		Status:   status,
		Code:     string(answer.Error),
		Message:  string(cmp.Or(answer.Msg, answer.Message, answer.Detail)),
		contract: InstanceID(answer.Contract.value),
	}
	// Broken JSON may hold keys and HTML is noise, so only plain text is quoted.
	if !isJSON && !strings.ContainsAny(string(body), "{<") {
		e.Message = string(body)
	}
	seconds, _ := strconv.ParseFloat(header.Get("Retry-After"), 64)
	if when, err := http.ParseTime(header.Get("Retry-After")); err == nil {
		seconds = time.Until(when).Seconds()
	}
	seconds = max(seconds, answer.RetryAfter.value)
	if seconds > 0 {
		e.RetryAfter = time.Duration(min(seconds, 86400) * float64(time.Second))
	}
	e.cause = causeOf(status, e.Code, e.Code+" "+e.Message)
	refused := status/100 == 4 && status != http.StatusRequestTimeout || status/100 == 2 && e.cause != nil
	e.unclear = !refused || e.contract != 0
	return e
}

func causeOf(status int, code, said string) error {
	switch {
	case mentions(said, "session expired"):
		return ErrSessionExpired
	case mentions(said, "auth_error", "two factor authentication"):
		return ErrAuth
	case mentions(said, "no_such_ask", "gpu conflict"):
		return ErrOfferGone
	case mentions(said, "insufficient_credit", "spend_rate_limit"):
		return ErrNoCredit
	case mentions(said, "search_quota_exceeded"):
		return ErrSearchQuota
	case code == "no_such_instance", code == "not_found" && status == http.StatusNotFound:
		return errNoInstance
	case status == http.StatusTooManyRequests, code == "HTTPTooManyRequests":
		return ErrRateLimited
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		return ErrAuth
	}
	return nil
}
