package vast

import (
	"cmp"
	"slices"
)

const (
	hoursPerMonth = 720 // as vast bills disk
	// dearestTraffic, in dollars per GB, is the most that hosts have been seen to ask. It stands in
	// for a price that is missing, which must not look free.
	dearestTraffic = 0.04
)

// Prices are what a rental is billed, in US dollars.
type Prices struct {
	GPU  float64 `json:"gpu"`  // per hour for all its GPUs, while it runs
	Disk float64 `json:"disk"` // per GB and hour, until it is destroyed
	Down float64 `json:"down"` // per GB that it receives
	Up   float64 `json:"up"`   // per GB that it sends
}

// Usage is what a run will ask of one rental.
type Usage struct {
	DiskGB        float64
	DownGBPerHour float64 // to the rental: the model of each round
	UpGBPerHour   float64 // from the rental: its updates
	SetupGB       float64 // to the rental, once: the image, code and data
	Hours         float64 // how long it will be kept, to spread SetupGB over; 0 means one hour
}

// Cost returns the US dollars per hour of a usage: GPUs, disk and traffic. The hourly price that
// vast shows leaves traffic out.
func (p Prices) Cost(u Usage) float64 {
	return p.GPU + p.Disk*u.DiskGB + p.Down*u.downGBPerHour() + p.Up*u.UpGBPerHour
}

// CostWithWaits is Cost, and the rent for the time that the same traffic takes at the offer's link speed.
// So it is what an hour of work costs there. A speed that is unknown adds nothing.
func (o Offer) CostWithWaits(u Usage) float64 {
	waits := hoursToMove(u.downGBPerHour(), o.DownMbps) + hoursToMove(u.UpGBPerHour, o.UpMbps)
	return o.Cost(u) + waits*o.Cost(Usage{DiskGB: u.DiskGB})
}

func hoursToMove(gb, mbps float64) float64 {
	const megabitsPerGB, secondsPerHour = 8000, 3600
	if mbps <= 0 {
		return 0
	}
	return gb * megabitsPerGB / mbps / secondsPerHour
}

func (u Usage) downGBPerHour() float64 { return u.DownGBPerHour + u.SetupGB/cmp.Or(max(u.Hours, 0), 1) }

// Rank returns the offers by rising CostWithWaits. Among equals, a direct SSH port and then reliability win.
// The result does not depend on the order given.
func Rank(offers []Offer, u Usage) []Offer {
	return slices.SortedFunc(slices.Values(offers), func(a, b Offer) int {
		return cmp.Or(
			cmp.Compare(a.CostWithWaits(u), b.CostWithWaits(u)),
			cmp.Compare(min(b.DirectPorts, 1), min(a.DirectPorts, 1)),
			cmp.Compare(b.Reliability, a.Reliability),
			cmp.Compare(a.ID, b.ID),
		)
	})
}

// wirePrices are the price fields that offers and instances share.
type wirePrices struct {
	Base    number `json:"dph_base"`     // $/h without disk
	Total   number `json:"dph_total"`    // $/h with disk, without traffic
	Storage number `json:"storage_cost"` // $/GB/month
	Down    number `json:"inet_down_cost"`
	Up      number `json:"inet_up_cost"`
}

// prices works out what is missing from the total, which covers diskGB of disk.
func (w wirePrices) prices(diskGB float64) Prices {
	p := Prices{Disk: w.Storage.price(0) / hoursPerMonth, Down: w.Down.price(dearestTraffic), Up: w.Up.price(dearestTraffic)}
	p.GPU = w.Base.price(max(w.Total.price(0)-p.Disk*diskGB, 0))
	if !w.Storage.known && diskGB > 0 {
		p.Disk = max(w.Total.price(0)-p.GPU, 0) / diskGB
	}
	return p
}
