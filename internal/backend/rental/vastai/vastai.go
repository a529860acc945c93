// Package vastai is vast.ai as a provider of rentals.
package vastai

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/fedsub/fedsub/internal/backend"
	"github.com/fedsub/fedsub/internal/backend/listing"
	"github.com/fedsub/fedsub/internal/backend/rental"
	"github.com/fedsub/fedsub/internal/backend/rental/money"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/templates"
	"github.com/fedsub/fedsub/vast"
)

// Provider implements rental.Provider.
type Provider struct {
	Client *vast.Client
	// URL is where a rental reaches the API, to destroy itself.
	URL string
}

// Rent implements rental.Provider.
func (p Provider) Rent(ctx context.Context, order rental.Order) (string, error) {
	script, err := templates.OnStart(templates.Start{PublicKey: order.PublicKey, Lease: order.Lease, URL: p.URL})
	if err != nil {
		return "", backend.Classify(err, backend.ErrRefused)
	}
	id, err := p.Client.Create(ctx, vast.OfferID(order.Offer), vast.Order{
		Label: order.Label, Image: order.Image, DiskGB: order.DiskGB, OnStart: script, Bid: order.Bid, Login: vast.Login(order.Login),
	})
	switch {
	case err == nil || id != 0:
		return strconv.FormatInt(int64(id), 10), err
	case errors.Is(err, vast.ErrRejected):
		return "", backend.Classify(err, classOf(err))
	}
	return "", err
}

// classOf sorts the rejections of an order.
func classOf(rejection error) error {
	var failure *vast.Error
	switch {
	case errors.Is(rejection, vast.ErrOfferGone):
		return backend.ErrTaken
	case errors.Is(rejection, vast.ErrNoCredit):
		return backend.ErrRefused
	case errors.Is(rejection, vast.ErrAuth):
		return backend.ErrUnauthorized
	case errors.As(rejection, &failure) && failure.Status == http.StatusBadRequest:
		return backend.ErrTaken // this offer will not take the order; another may
	}
	return backend.ErrLater
}

// Destroy implements rental.Provider.
func (p Provider) Destroy(ctx context.Context, id string) error {
	instance, err := strconv.ParseInt(id, 10, 64)
	if err != nil {
		return err
	}
	return p.Client.Destroy(ctx, vast.InstanceID(instance))
}

// AttachKey has vast let a public key in, also after it has rewritten the rental's list of keys.
func (p Provider) AttachKey(ctx context.Context, id, publicKey string) error {
	instance, err := strconv.ParseInt(id, 10, 64)
	if err != nil {
		return err
	}
	return p.Client.AttachKey(ctx, vast.InstanceID(instance), publicKey)
}

// BootLog returns the log of a rental's container if that has run, and else its host's.
func (p Provider) BootLog(ctx context.Context, id string, hasRun bool) (string, error) {
	instance, err := strconv.ParseInt(id, 10, 64)
	if err != nil {
		return "", err
	}
	source := vast.DaemonLog
	if hasRun {
		source = vast.ContainerLog
	}
	return p.Client.Logs(ctx, vast.InstanceID(instance), source)
}

// Bills implements backend.Biller.
func (p Provider) Bills(ctx context.Context, from, to time.Time) (map[string]money.Bill, error) {
	charges, err := p.Client.Charges(ctx, from, to)
	bills := map[string]money.Bill{}
	for id, charge := range charges {
		bills[strconv.FormatInt(int64(id), 10)] = money.Bill{
			Time: charge.Total - charge.Traffic, Traffic: charge.Traffic, Rounding: vast.ChargeRounding,
		}
	}
	return bills, err
}

// List implements rental.Provider.
func (p Provider) List(ctx context.Context) ([]listing.Seen, error) {
	instances, err := p.Client.List(ctx)
	var rentals []listing.Seen
	for _, instance := range instances {
		rentals = append(rentals, describe(instance))
	}
	return rentals, err
}

func describe(instance vast.Instance) listing.Seen {
	seen := listing.Seen{
		ID: strconv.FormatInt(int64(instance.ID), 10), Name: instance.Label,
		Rate: instance.Cost(vast.Usage{DiskGB: instance.DiskGB}),
	}
	switch phase, reason := instance.Phase(); phase {
	case vast.Running:
		seen.Stage = listing.Running
		for _, endpoint := range instance.Endpoints() {
			seen.Endpoints = append(seen.Endpoints, record.Endpoint(endpoint))
		}
	case vast.Dead:
		seen.Stage, seen.Cause, seen.Detail = listing.Ending, record.Lost, "is dead: "+reason
		seen.Fatal = instance.OrderMayBeWrong()
		if instance.Outbid() {
			seen.Cause = record.Preempted
		}
	default:
		seen.Stage, seen.Detail = listing.Queued, "it is booting"
	}
	return seen
}
