package vast

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

// ChargeRounding is the most by which a Charge's Total can be short: vast gives three decimals.
const ChargeRounding = 0.0005

// A Charge is what vast has billed for one instance so far, in US dollars. It may lag behind.
type Charge struct {
	Total float64
	// Traffic is the part of Total that is for bandwidth. The rest is for GPUs and disk.
	Traffic float64
}

type wireCharge struct {
	Source text
	Amount number
	Items  []struct {
		Type   text
		Amount number
	}
}

// Charges returns the charges of all instances that were billed between two times, or an error; never a
// part of them. A scoped key needs the billing_read permission.
func (c *Client) Charges(ctx context.Context, from, to time.Time) (map[InstanceID]Charge, error) {
	const maxPages, day = 100, 24 * time.Hour
	// vast counts by whole days.
	filters := fmt.Sprintf(`{"day":{"gte":%d,"lte":%d}}`, from.Truncate(day).Unix(), to.Truncate(day).Add(day).Unix()-1)
	query := url.Values{"select_filters": {filters}, "limit": {"500"}}
	charges := map[InstanceID]Charge{}
	for range maxPages {
		var page struct {
			Results []wireCharge
			Next    string `json:"next_token"`
		}
		if err := c.call(ctx, c.charges, http.MethodGet, "/api/v0/charges/?"+query.Encode(), nil, &page); err != nil {
			return nil, err
		}
		if page.Results == nil {
			return nil, c.charges.garbled("no list of charges")
		}
		for _, row := range page.Results {
			row.addTo(charges)
		}
		if page.Next == "" {
			return charges, nil
		}
		query.Set("after_token", page.Next)
	}
	return nil, c.charges.garbled("no last page")
}

func (w wireCharge) addTo(charges map[InstanceID]Charge) {
	digits, isInstance := strings.CutPrefix(string(w.Source), "instance-")
	id, err := strconv.ParseInt(digits, 10, 64)
	if !isInstance || err != nil || !w.Amount.known {
		return
	}
	charge := charges[InstanceID(id)]
	charge.Total += w.Amount.price(0)
	for _, item := range w.Items {
		if item.Type == "bwd" || item.Type == "bwu" {
			charge.Traffic += item.Amount.price(0)
		}
	}
	charges[InstanceID(id)] = charge
}
