package vasttest

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"
)

// This file holds the calls that change something.

func (s *Server) create(q *request) response {
	r, refusal := s.order(q)
	if r == nil {
		return refusal
	}
	if q.fault == NeverAppears {
		return ok(object{"success": true, "new_contract": 8000 + s.counts[Create], "instance_api_key": "instance-of-nothing"})
	}
	if len(s.flaws) > 0 {
		r.flaw, s.flaws = cmp.Or(s.flaws[0], r.flaw), s.flaws[1:]
	}
	if r.flaw == Overpriced {
		r.price *= 3
	}
	s.add(r)
	s.logf(r, "rented %d x %s at $%.3f an hour", r.offer.GPUs, r.offer.GPUName, r.price+r.offer.diskPerHour(r.diskGB))
	if q.fault == RefusedButCreated || r.bid && r.price < r.offer.MinBid {
		r.stopped = true
		return ok(object{"success": false, "new_contract": r.ID})
	}
	answer := ok(object{"success": true, "new_contract": r.ID, "instance_api_key": r.key})
	if s.config.Machines || s.config.Boot > 0 {
		s.working.Go(func() { s.load(r) })
	} else { // with nothing to wait for, the next request finds it running
		s.markLoaded(r)
		answer.moved = r
	}
	return answer
}

// order returns the rental that a create asks for, or the refusal.
func (s *Server) order(q *request) (*rental, response) {
	text := func(field string) string { value, _ := q.body[field].(string); return value }
	r := &rental{
		Instance: Instance{Offer: q.ID, Label: q.Label},
		image:    text("image"), runtype: cmp.Or(text("runtype"), "ssh"), onstart: text("onstart"), env: map[string]string{},
		diskGB: max(numberOr(q.body["disk"], 8), 8), bid: q.body["price"] != nil, price: numberOr(q.body["price"], 0),
		sshKeys: slices.Clone(s.accountKeys),
	}
	env, envIsObject := q.body["env"].(object)
	for name, value := range env {
		if !strings.HasPrefix(name, "-") { // a port mapping
			r.env[name] = fmt.Sprint(value)
		}
	}
	at := slices.IndexFunc(s.config.Offers, func(o Offer) bool { return o.ID == q.ID })
	switch {
	case r.image == "" || len(r.image) > 1024 || len(r.onstart) > 16384 || len(r.Label) > 256 || q.body["env"] != nil && !envIsObject:
		return nil, BadArgs.answer(q)
	case r.bid && (r.price < 0.001 || r.price > 128):
		return nil, refuse(http.StatusBadRequest, "invalid_price", "The price is out of range.")
	case s.spent() >= s.config.Credit:
		return nil, NoCredit.answer(q)
	case at < 0 || s.taken(q.ID) || r.diskGB > s.config.Offers[at].DiskGB:
		return nil, OfferGone.answer(q)
	}
	r.offer = s.config.Offers[at]
	r.flaw = r.offer.Flaw
	if slices.Contains(s.config.MissingImages, r.image) {
		r.flaw = BadImage
	}
	if login, private := s.config.PrivateImages[r.image]; private && login != text("image_login") {
		r.flaw, r.denied = BadImage, true
	}
	if !r.bid {
		r.price = r.offer.Price
	}
	return r, response{}
}

func done(r *rental) response {
	return response{status: http.StatusOK, body: object{"success": true}, moved: r}
}

func (s *Server) destroy(q *request, r *rental) response {
	r.Destroyed, r.SelfDestroyed = s.config.Now(), q.self != nil
	if r.SelfDestroyed {
		s.logf(r, "destroyed itself, having cost $%.4f", r.Cost)
	} else {
		s.logf(r, "destroyed, having cost $%.4f", r.Cost)
	}
	return done(r)
}

func (s *Server) manage(q *request, r *rental) response {
	switch state := q.body["state"]; {
	case state == "running" && (q.fault == StartQueued || r.bid && r.price < r.offer.MinBid):
		return ok(object{"success": false, "msg": "Required resources are currently unavailable, state change queued."})
	case state == "running" || state == "stopped":
		r.stopped = state == "stopped"
		s.markLoaded(r)
	case state == nil && q.body["label"] != nil && len(q.Label) <= 256:
		r.Label = q.Label
	default:
		return refuse(http.StatusBadRequest, "invalid_args", "Give a state or a label.")
	}
	return done(r)
}

func (s *Server) rebid(q *request, r *rental) response {
	price := numberOr(q.body["price"], 0)
	if !r.bid || price < 0.001 || price > 128 {
		return refuse(http.StatusBadRequest, "invalid_price", "The price is out of range, or the instance is on demand.")
	}
	r.price, r.stopped = price, price < r.offer.MinBid
	s.markLoaded(r)
	return done(r)
}

func (s *Server) attach(q *request, r *rental) response {
	key, _ := q.body["ssh_key"].(string)
	switch {
	case key == "":
		return refuse(http.StatusBadRequest, "invalid_args", "ssh_key is missing.")
	case slices.Contains(r.sshKeys, key):
		return ok(object{"success": false, "msg": "SSH key already associated with instance."})
	}
	r.sshKeys = append(r.sshKeys, key)
	if r.Machine != nil && r.flaw != KeyIgnored {
		if err := r.Machine.Authorize(key); err != nil {
			return refuse(http.StatusInternalServerError, "server_error", err.Error())
		}
	}
	return done(nil)
}

// addKey adds an account key, which reaches only instances created later.
func (s *Server) addKey(q *request) response {
	key, _ := q.body["ssh_key"].(string)
	if key == "" {
		return refuse(http.StatusBadRequest, "invalid_args", "ssh_key is missing.")
	}
	s.accountKeys = append(s.accountKeys, key)
	return done(nil)
}

// RewriteKeys replaces an instance's authorized_keys with the keys that vast knows of, as vast has
// been seen to do after some hours.
func (s *Server) RewriteKeys(id int64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.find(id)
	if r == nil || r.Machine == nil {
		return fmt.Errorf("instance %d has no machine", id)
	}
	if r.flaw == KeyIgnored {
		return r.Machine.SetKeys(nil)
	}
	return r.Machine.SetKeys(r.sshKeys)
}
