package vast

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"unicode"
)

// An Order says what to run on an offer.
type Order struct {
	Label   string  // at most 256 bytes. vast does not keep labels unique; the caller must
	Image   string  // a wrong one fails later, as a dead instance
	DiskGB  float64 // fixed for life; raised to vast's minimum of 8
	OnStart string  // shell text run at every start of the container; at most 4096 bytes
	Bid     float64 // US dollars per hour for an interruptible instance; 0 is on demand. It is no price cap
	Login   Login   // to the image's registry, if that is private
}

// A Login lets a host pull an image from a private registry. The host's owner can read it.
type Login struct {
	Registry string // such as docker.io or ghcr.io
	User     string
	Password string
}

// String leaves the password out.
func (l Login) String() string { return l.User + " at " + l.Registry }

// complete reports that each part is one word, since vast takes them as the arguments of docker login.
func (l Login) complete() bool {
	isWord := func(part string) bool { return part != "" && !strings.ContainsFunc(part, unicode.IsSpace) }
	return isWord(l.Registry) && isWord(l.User) && isWord(l.Password)
}

func (o Order) check() error {
	switch {
	case o.Label == "" || len(o.Label) > 256:
		return errors.New("the label must have 1 to 256 bytes")
	case o.Image == "" || len(o.Image) > 1024:
		return errors.New("the image must have 1 to 1024 bytes")
	case len(o.OnStart) > 4096:
		return fmt.Errorf("the start script has %d bytes; the limit is 4096", len(o.OnStart))
	case o.Bid != 0 && (o.Bid < minBid || o.Bid > 128):
		return errors.New("a bid must be between $0.001 and $128 an hour")
	case o.Login != Login{} && !o.Login.complete():
		return errors.New("a login needs a registry, a user and a password, each without spaces")
	}
	return nil
}

// Create rents an offer, with direct and proxied SSH. It spends money and is sent only once, so make
// the label durable first. After ErrRejected there is no instance. After ErrUnclear there may be one:
// look for the label before renting again. If vast refused and still named an instance, its id is
// returned with ErrUnclear, and it bills for disk until it is destroyed.
func (c *Client) Create(ctx context.Context, offer OfferID, o Order) (InstanceID, error) {
	if err := o.check(); err != nil {
		return 0, &Error{op: c.create.name, Message: err.Error()}
	}
	body := map[string]any{
		"client_id": "me", "image": o.Image, "label": o.Label, "disk": max(o.DiskGB, minDiskGB),
		"onstart": o.OnStart, "env": struct{}{}, "price": nil,
		"runtype":        "ssh_direc ssh_proxy", // spelled as vast's CLI sends it
		"cancel_unavail": true,                  // fail, rather than leave a stopped instance paying for disk
	}
	if o.Bid != 0 {
		body["price"] = o.Bid
	}
	var passwords []string
	if o.Login.complete() {
		passwords = []string{o.Login.Password}
		body["image_login"] = fmt.Sprintf("-u %s -p %s %s", o.Login.User, o.Login.Password, o.Login.Registry)
	}
	var answer struct {
		Contract number `json:"new_contract"`
	}
	err := c.call(ctx, c.create, http.MethodPut, fmt.Sprintf("/api/v0/asks/%d/", offer), body, &answer, passwords...)
	var refusal *Error
	if errors.As(err, &refusal) {
		return refusal.contract, err
	}
	if answer.Contract.value <= 0 {
		return 0, c.create.garbled("no instance id")
	}
	return InstanceID(answer.Contract.value), nil
}

// AttachKey lets a public key log in to an instance. vast rewrites authorized_keys from time to time,
// and keeps only the keys that it knows of. It is safe to repeat.
func (c *Client) AttachKey(ctx context.Context, id InstanceID, publicKey string) error {
	body := map[string]string{"ssh_key": strings.TrimSpace(publicKey)}
	err := c.call(ctx, c.attach, http.MethodPost, fmt.Sprintf("/api/v0/instances/%d/ssh/", id), body, &struct{}{})
	var refusal *Error
	if errors.As(err, &refusal) && mentions(refusal.Message, "already associated") {
		return nil
	}
	return err
}

// Destroy ends an instance and its billing, and erases its disk. One that is already gone is no
// error. Only List can confirm the end.
func (c *Client) Destroy(ctx context.Context, id InstanceID) error {
	var answer struct{ Success bool }
	err := c.call(ctx, c.destroy, http.MethodDelete, fmt.Sprintf("/api/v0/instances/%d/", id), struct{}{}, &answer)
	switch {
	case errors.Is(err, errNoInstance):
		return nil
	case err == nil && !answer.Success:
		return c.destroy.garbled("no confirmation")
	}
	return err
}

// List returns all of the account's instances, or an error; never a part of them. Even so, vast has
// been seen to leave out a running instance once, so believe an absence only at its second reading.
func (c *Client) List(ctx context.Context) ([]Instance, error) {
	const maxPages = 400
	query := url.Values{"select_filters": {"{}"}, "order_by": {`[{"col":"id","dir":"asc"}]`}, "limit": {"25"}}
	instances := []Instance{}
	seen, tokens := map[InstanceID]bool{}, map[string]bool{}
	for len(tokens) < maxPages {
		var page struct {
			Instances []wireInstance
			Next      string `json:"next_token"`
		}
		// Only the list has moved to v1; its v0 path answers 410.
		if err := c.call(ctx, c.list, http.MethodGet, "/api/v1/instances/?"+query.Encode(), nil, &page); err != nil {
			return nil, err
		}
		if page.Instances == nil {
			return nil, c.list.garbled("no list of instances")
		}
		for _, row := range page.Instances {
			instance := row.instance()
			if instance.ID <= 0 {
				return nil, c.list.garbled("an instance without an id")
			}
			if !seen[instance.ID] {
				seen[instance.ID] = true
				instances = append(instances, instance)
			}
		}
		if page.Next == "" {
			return instances, nil
		}
		if tokens[page.Next] {
			break
		}
		tokens[page.Next] = true
		query.Set("after_token", page.Next)
	}
	return nil, c.list.garbled("no last page")
}

// Show returns one instance, if it exists. Unlike List, it works with that instance's own key, but
// it may leave out the direct endpoint.
func (c *Client) Show(ctx context.Context, id InstanceID) (instance Instance, found bool, err error) {
	var answer struct{ Instances shown }
	err = c.call(ctx, c.show, http.MethodGet, fmt.Sprintf("/api/v0/instances/%d/?owner=me", id), nil, &answer)
	switch {
	case errors.Is(err, errNoInstance):
		return Instance{}, false, nil
	case err != nil:
		return Instance{}, false, err
	case !answer.Instances.present:
		return Instance{}, false, c.show.garbled("no instance")
	case len(answer.Instances.rows) == 0:
		return Instance{}, false, nil
	}
	return answer.Instances.rows[0].instance(), true, nil
}
