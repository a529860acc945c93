package vast

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"
	"time"
)

// An OfferID names an offer. It yields at most one instance.
type OfferID int64

// A MachineID names a physical machine, which may be behind several offers.
type MachineID int64

const (
	minDiskGB = 8 // vast rents no less
	// soldMB is the least that one GB as sold is reported as: a 48 GB L40S says 46068 MB.
	soldMB = 1024 * 0.93
	// bidMargin lifts a bid over the minimum, so that the smallest rise does not stop the instance.
	bidMargin = 1.1
	minBid    = 0.001
)

// A Query says which offers will do. A zero field asks for nothing.
type Query struct {
	GPUs           int      // exactly this many; at least 1
	GPUNames       []string // any of these, as vast spells them: "RTX 4090"
	MinVRAMGB      float64  // per GPU, as sold: 24 matches a card that reports a little less
	MinCUDA        float64  // the driver runs at least this version: 12.4
	MinReliability float64  // 0 to 1
	MaxPrice       float64  // US dollars per hour for GPUs and disk
	DiskGB         float64  // the disk that will be rented
	MinCPUs        float64
	MinRAMGB       float64
	Arch           string // of the CPU: "amd64" or "arm64"
	Interruptible  bool   // bid, and risk being stopped by a higher bid
	Avoid          []MachineID
	Limit          int // rows to ask for, 32 by default. An account may fetch 20,000 a day

	Vendor string // of the GPUs: "nvidia" or "amd"
	// MinCapability and MaxCapability bound the CUDA compute capability, times 100: 890 is an RTX 4090.
	MinCapability, MaxCapability int
	MinDownMbps, MinUpMbps       float64
	MinDuration                  time.Duration // until the host ends the rental
	DirectPort                   bool          // SSH need not go through vast's proxy
	Countries                    []string      // any of these two-letter codes
	Datacenter                   bool          // only hosts that vast has certified as datacenters
}

// An Offer is a share of a machine that can be rented.
type Offer struct {
	ID      OfferID   `json:"id"`
	Machine MachineID `json:"machine"`
	Prices  `json:"prices"`
	// Bid is what to put in Order.Bid. It is 0 unless the query was interruptible, and then
	// equals Prices.GPU: a tenth over the minimum bid, as far as MaxPrice allows.
	Bid         float64 `json:"bid,omitempty"`
	GPUName     string  `json:"gpu_name"`
	GPUs        int     `json:"gpus"`
	VRAMMB      float64 `json:"vram_mb"` // per GPU, as reported
	CUDA        float64 `json:"cuda"`
	CPUs        float64 `json:"cpus"`
	RAMMB       float64 `json:"ram_mb"`
	Arch        string  `json:"arch"`
	DiskGB      float64 `json:"disk_gb"` // the most that can be rented
	Reliability float64 `json:"reliability"`
	DirectPorts int     `json:"direct_ports"` // without any, SSH goes through vast's slower proxy
	Location    string  `json:"location"`

	// These are zero where vast does not say.
	Vendor     string  `json:"vendor,omitempty"`
	Capability int     `json:"compute_capability,omitempty"` // times 100
	DownMbps   float64 `json:"down_mbps,omitempty"`
	UpMbps     float64 `json:"up_mbps,omitempty"`
	HoursLeft  float64 `json:"hours_left,omitempty"` // until the host ends the rental
}

type wireOffer struct {
	wirePrices
	ID, Reliability, Reliability2 number
	Rentable, Rented, Datacenter  any
	Geolocation                   text

	Machine     number `json:"machine_id"`
	MinBid      number `json:"min_bid"`
	GPUName     text   `json:"gpu_name"`
	GPUs        number `json:"num_gpus"`
	VRAM        number `json:"gpu_ram"`
	CUDA        number `json:"cuda_max_good"`
	CPUs        number `json:"cpu_cores_effective"`
	RAM         number `json:"cpu_ram"`
	Arch        text   `json:"cpu_arch"`
	Disk        number `json:"disk_space"`
	DirectPorts number `json:"direct_port_count"`
	Vendor      text   `json:"gpu_arch"`
	Capability  number `json:"compute_cap"`
	DownSpeed   number `json:"inet_down"`
	UpSpeed     number `json:"inet_up"`
	Duration    number // seconds left
}

// Search returns the verified hosts' offers that meet the query, cheapest first by the hourly price.
// It checks each row itself. Any of them may be taken by the time it is ordered.
func (c *Client) Search(ctx context.Context, q Query) ([]Offer, error) {
	q.GPUs, q.DiskGB = max(q.GPUs, 1), max(q.DiskGB, minDiskGB)
	q.Limit = cmp.Or(max(q.Limit, 0), 32)
	rows, err := c.searchRows(ctx, q)
	if err != nil {
		return nil, err
	}
	var offers []Offer
	for _, row := range rows {
		offer := row.offer(q)
		outsideDatacenters := q.Datacenter && row.Datacenter == false
		if row.available() && q.admits(offer) && !outsideDatacenters {
			offers = append(offers, offer)
		}
	}
	return Rank(offers, Usage{DiskGB: q.DiskGB}), nil
}

// searchRows asks until it has q.Limit rows, or all that there are. A search has no pages, so each
// further call excludes the offers that have come.
func (c *Client) searchRows(ctx context.Context, q Query) (rows []wireOffer, _ error) {
	const mostRowsInAnswer = 64
	var seen []OfferID
	for asked := 0; asked < q.Limit; asked += mostRowsInAnswer {
		body := q.body()
		body["limit"] = min(q.Limit-asked, mostRowsInAnswer)
		if len(seen) > 0 {
			body["id"] = map[string]any{"notin": seen}
		}
		var answer struct{ Offers []wireOffer }
		if err := c.call(ctx, c.search, http.MethodPost, "/api/v0/bundles/", body, &answer); err != nil {
			return nil, err
		}
		if answer.Offers == nil {
			return nil, c.search.garbled("no list of offers")
		}
		for _, row := range answer.Offers {
			if id := OfferID(row.ID.value); !slices.Contains(seen, id) {
				seen = append(seen, id)
				rows = append(rows, row)
			}
		}
		if len(answer.Offers) < mostRowsInAnswer {
			break
		}
	}
	return rows, nil
}

func (q Query) body() map[string]any {
	type op = map[string]any
	// The server has no default filters: vast's clients add these four.
	body := op{
		"verified": op{"eq": true}, "external": op{"eq": false}, "rentable": op{"eq": true}, "rented": op{"eq": false},
		"num_gpus":          op{"eq": q.GPUs},
		"type":              "on-demand",
		"order":             [][]string{{"dph_total", "asc"}},
		"allocated_storage": q.DiskGB, // priced into dph_total
	}
	for field, least := range map[string]float64{
		"gpu_ram": q.MinVRAMGB * soldMB, "cpu_ram": q.MinRAMGB * soldMB, "cpu_cores_effective": q.MinCPUs, "disk_space": q.DiskGB,
		"cuda_max_good": q.MinCUDA, "reliability": q.MinReliability,
		"inet_down": q.MinDownMbps, "inet_up": q.MinUpMbps, "duration": q.MinDuration.Seconds(),
	} {
		if least > 0 {
			body[field] = op{"gte": least}
		}
	}
	capability := op{}
	if q.MinCapability > 0 {
		capability["gte"] = q.MinCapability
	}
	if q.MaxCapability > 0 {
		capability["lte"] = q.MaxCapability
	}
	if len(capability) > 0 {
		body["compute_cap"] = capability
	}
	if q.Vendor != "" {
		body["gpu_arch"] = op{"eq": q.Vendor}
	}
	if q.DirectPort {
		body["direct_port_count"] = op{"gte": 1}
	}
	if len(q.Countries) > 0 {
		body["geolocation"] = op{"in": q.Countries}
	}
	if q.Datacenter {
		body["datacenter"] = op{"eq": true}
	}
	if q.MaxPrice > 0 {
		body["dph_total"] = op{"lte": q.MaxPrice}
	}
	if q.Interruptible {
		body["type"] = "bid"
	}
	if q.Arch != "" {
		body["cpu_arch"] = op{"eq": q.Arch}
	}
	if len(q.Avoid) > 0 {
		body["machine_id"] = op{"notin": q.Avoid}
	}
	if len(q.GPUNames) > 0 {
		var names []string
		for _, name := range q.GPUNames {
			names = append(names, spaced(name), strings.ToUpper(spaced(name))) // the server matches by case
		}
		body["gpu_name"] = op{"in": slices.Compact(names)}
	}
	return body
}

// spaced turns the RTX_4090 of vast's CLI into the RTX 4090 of its API.
func spaced(name string) string { return strings.TrimSpace(strings.ReplaceAll(name, "_", " ")) }

func (w wireOffer) offer(q Query) Offer {
	o := Offer{
		ID: OfferID(w.ID.value), Machine: MachineID(w.Machine.value), Prices: w.prices(q.DiskGB),
		GPUName: w.GPUName.printable(), GPUs: int(w.GPUs.value), VRAMMB: w.VRAM.value, CUDA: w.CUDA.value,
		CPUs: w.CPUs.value, RAMMB: w.RAM.value, Arch: w.Arch.printable(), DiskGB: w.Disk.value,
		Reliability: cmp.Or(w.Reliability.value, w.Reliability2.value),
		DirectPorts: int(w.DirectPorts.value), Location: w.Geolocation.printable(),
		Vendor: w.Vendor.printable(), Capability: int(w.Capability.value),
		DownMbps: w.DownSpeed.value, UpMbps: w.UpSpeed.value, HoursLeft: w.Duration.value / time.Hour.Seconds(),
	}
	if q.Interruptible {
		least := max(w.MinBid.price(o.GPU), minBid)
		o.Bid = least * bidMargin
		if q.MaxPrice > 0 {
			o.Bid = max(least, min(o.Bid, q.MaxPrice-o.Disk*q.DiskGB))
		}
		o.GPU = o.Bid
	}
	return o
}

func (w wireOffer) available() bool {
	priced := w.Base.price(w.Total.price(0)) > 0
	return w.ID.value > 0 && priced && w.Rentable != false && w.Rented != true
}

func (q Query) admits(o Offer) bool {
	const rounding = 1e-9
	named := slices.ContainsFunc(q.GPUNames, func(name string) bool { return strings.EqualFold(spaced(name), spaced(o.GPUName)) })
	return (named || len(q.GPUNames) == 0) &&
		o.GPUs == q.GPUs && o.VRAMMB >= q.MinVRAMGB*soldMB && o.CUDA >= q.MinCUDA &&
		o.CPUs >= q.MinCPUs && o.RAMMB >= q.MinRAMGB*soldMB && o.DiskGB >= q.DiskGB &&
		o.Reliability >= q.MinReliability && !slices.Contains(q.Avoid, o.Machine) &&
		(q.Arch == "" || o.Arch == q.Arch) &&
		q.admitsGPU(o) && q.admitsHost(o) &&
		(q.MaxPrice <= 0 || o.Cost(Usage{DiskGB: q.DiskGB}) <= q.MaxPrice+rounding)
}

// admitsGPU leaves to the server's filter what a row does not say.
func (q Query) admitsGPU(o Offer) bool {
	otherVendor := q.Vendor != "" && o.Vendor != "" && !strings.EqualFold(o.Vendor, q.Vendor)
	tooNew := q.MaxCapability > 0 && o.Capability > q.MaxCapability
	return !otherVendor && !tooNew && !knownBelow(float64(o.Capability), float64(q.MinCapability))
}

// admitsHost does likewise, but a host that does not say where it is may be anywhere.
func (q Query) admitsHost(o Offer) bool {
	country := strings.TrimSpace(o.Location[strings.LastIndex(o.Location, ",")+1:]) // as in "Oregon, US"
	elsewhere := len(q.Countries) > 0 && !slices.Contains(q.Countries, country)
	slow := knownBelow(o.DownMbps, q.MinDownMbps) || knownBelow(o.UpMbps, q.MinUpMbps)
	endsSoon := knownBelow(o.HoursLeft, q.MinDuration.Hours())
	proxyOnly := q.DirectPort && o.DirectPorts < 1
	return !elsewhere && !slow && !endsSoon && !proxyOnly
}

func knownBelow(value, least float64) bool { return value != 0 && value < least }
