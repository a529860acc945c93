package vasttest

import (
	"cmp"
	"fmt"
	"net/http"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"
)

// An Offer is something to rent. Zero fields get the values of a sound RTX 4090 host, except that
// traffic is then free.
type Offer struct {
	ID, Machine   int64 // 7001 and 5001 onwards by default
	GPUName       string
	GPUs          int
	VRAMMB        int
	CUDA          float64
	Reliability   float64
	DiskGB        float64
	Price         float64 // US dollars per hour, without disk
	MinBid        float64 // half the price by default
	DiskPrice     float64 // per GB and month
	DownPrice     float64 // per GB to the instance
	UpPrice       float64 // per GB from it
	Flaw          Flaw    // of every instance rented from it
	WithoutDirect bool    // it has no direct ports

	Vendor           string  // "nvidia" or "amd"
	Capability       int     // CUDA compute capability, times 100
	DownMbps, UpMbps float64 // what it advertises; its machine's link is not slowed
	Duration         time.Duration
	Location         string // such as "Oregon, US"; by default none is shown, and it counts as US
	Datacenter       bool
}

// MixedOffers is a market in which the cheapest offers are of no use to an ordinary run, as on vast.ai:
// a card that is too small, one too new for most images, one of another vendor, and hosts with an old
// driver, an early end, a slow link or no direct port. Eight sound RTX 4090s in several countries and
// some dearer machines follow.
func MixedOffers() []Offer {
	offers := []Offer{
		{Price: 0.03, GPUName: "GTX 1050", VRAMMB: 2048, Capability: 610},
		{Price: 0.07, GPUName: "RTX 5060 Ti", VRAMMB: 16311, Capability: 1200, CUDA: 13},
		{Price: 0.09, GPUName: "RX 7900 XTX", VRAMMB: 24560, Vendor: "amd"},
		{Price: 0.10, CUDA: 11.8},
		{Price: 0.11, Duration: 2 * time.Hour},
		{Price: 0.12, DownMbps: 20, UpMbps: 4},
		{Price: 0.13, WithoutDirect: true},
	}
	locations := []string{"Oregon, US", "Bavaria, DE", "Quebec, CA", "Norway, NO"}
	for i, offer := range defaultOffers() {
		offer.Location, offer.Datacenter = locations[i%len(locations)], i%3 == 2
		offers = append(offers, offer)
	}
	return offers
}

// defaultOffers returns eight single RTX 4090s from $0.30 an hour, each on its own machine, then a pair
// of them, a T4 without direct ports and an H100.
func defaultOffers() []Offer {
	var offers []Offer
	for i := range 8 {
		offers = append(offers, Offer{Price: float64(30+i) / 100, DownPrice: 0.004, UpPrice: 0.008})
	}
	return append(offers,
		Offer{GPUs: 2, Price: 0.64, DownPrice: 0.004, UpPrice: 0.008},
		Offer{GPUName: "Tesla T4", VRAMMB: 15360, Capability: 750, CUDA: 12.2, Price: 0.42, DownPrice: 0.04, UpPrice: 0.04, WithoutDirect: true},
		Offer{GPUName: "H100 SXM", VRAMMB: 81559, Capability: 900, Price: 2, DiskPrice: 0.9},
	)
}

func (o *Offer) complete(index int) {
	o.ID, o.Machine = cmp.Or(o.ID, 7001+int64(index)), cmp.Or(o.Machine, 5001+int64(index))
	o.GPUName, o.GPUs, o.VRAMMB = cmp.Or(o.GPUName, "RTX 4090"), cmp.Or(o.GPUs, 1), cmp.Or(o.VRAMMB, 24564)
	o.CUDA, o.Reliability, o.DiskGB = cmp.Or(o.CUDA, 12.8), cmp.Or(o.Reliability, 0.995), cmp.Or(o.DiskGB, 400)
	o.Price, o.DiskPrice = cmp.Or(o.Price, 0.32), cmp.Or(o.DiskPrice, 0.18)
	o.MinBid = cmp.Or(o.MinBid, o.Price/2)
	o.Vendor, o.Capability = cmp.Or(o.Vendor, "nvidia"), cmp.Or(o.Capability, 890)
	o.DownMbps, o.UpMbps, o.Duration = cmp.Or(o.DownMbps, 812.4), cmp.Or(o.UpMbps, 640), cmp.Or(o.Duration, 30*24*time.Hour)
}

func (o Offer) diskPerHour(gb float64) float64 { return o.DiskPrice * gb / 720 }

// fields returns what an offer and its instance both show, at a price and a disk size.
func (o Offer) fields(price, diskGB float64, now time.Time) object {
	row := object{
		"machine_id": o.Machine, "host_id": o.Machine / 10, "gpu_name": o.GPUName, "num_gpus": o.GPUs, "gpu_ram": o.VRAMMB,
		"cuda_max_good": o.CUDA, "reliability2": o.Reliability, "verification": "verified", "public_ipaddr": "127.0.0.1",
		"dph_base": price, "dph_total": price + o.diskPerHour(diskGB), "min_bid": o.MinBid,
		"storage_cost": o.DiskPrice, "storage_total_cost": o.diskPerHour(diskGB), "inet_down_cost": o.DownPrice, "inet_up_cost": o.UpPrice,
		"direct_port_count": 49, "duration": o.Duration.Seconds(), "end_date": now.Add(o.Duration).Unix(),
	}
	if o.WithoutDirect {
		row["direct_port_count"] = 0
	}
	return row
}

func (s *Server) offerRow(o Offer, bid bool, diskGB float64) object {
	row := o.fields(o.Price, diskGB, s.config.Now())
	if bid {
		row = o.fields(o.MinBid, diskGB, s.config.Now())
	}
	return merge(row, object{
		"id": o.ID, "ask_contract_id": o.ID, "is_bid": bid, "rentable": true, "rented": false, "disk_space": o.DiskGB,
		"gpu_total_ram": o.GPUs * o.VRAMMB, "gpu_arch": o.Vendor, "compute_cap": o.Capability, "driver_version": "570.86.10",
		"cpu_arch": runtime.GOARCH, "cpu_cores_effective": 16 * o.GPUs, "cpu_ram": 64300 * o.GPUs, "inet_down": o.DownMbps, "inet_up": o.UpMbps,
		"reliability": o.Reliability, "score": 200 * o.Reliability,
		"cpu_cores": nil, "external": nil, "start_date": nil, "geolocation": nullable(o.Location),
	})
}

// filterFields adds to an offer's row the documented fields that are not shown, and those that are
// filtered in another form than they are shown in.
func (o Offer) filterFields(row object) object {
	const dlperf, teraflops = 97.0, 82.0
	gpus, price := float64(o.GPUs), numberOr(row["dph_total"], 1)
	country := strings.TrimSpace(o.Location[strings.LastIndex(o.Location, ",")+1:])
	return merge(merge(object{}, row), object{
		"verified": true, "external": false, "geolocation": cmp.Or(country, "US"), "driver_version": 570086010,
		"datacenter": o.Datacenter, "static_ip": true, "vms_enabled": false, "cuda_vers": o.CUDA, "dph": price,
		"dlperf": dlperf * gpus, "dlperf_per_dphtotal": dlperf * gpus / price, "dlperf_usd": dlperf * gpus / price,
		"total_flops": teraflops * gpus, "flops_per_dphtotal": teraflops * gpus / price, "flops_usd": teraflops * gpus / price,
		"gpu_frac": 0.25, "gpu_mem_bw": 880, "gpu_max_power": 450, "gpu_max_temp": 70, "gpu_display_active": false, "bw_nvlink": 0,
		"cpu_cores": 64, "cpu_ghz": 3.5, "has_avx": 1, "pci_gen": 4, "pcie_bw": 24, "disk_bw": 3000, "mobo_name": "stand-in",
		"os_version": "22.04", "ubuntu_version": "22.04", "has_sla": false, "expected_reliability": 0,
	})
}

func (s *Server) taken(offer int64) bool {
	return slices.ContainsFunc(s.rentals, func(r *rental) bool { return r.Offer == offer && r.exists() })
}

func (s *Server) search(q *request) response {
	if today := s.config.Now().UTC().Format(time.DateOnly); today != s.searchDay {
		s.searchDay, s.searchedRows = today, 0
	}
	if s.searchedRows >= s.config.SearchQuota {
		return SearchQuota.answer(q)
	}
	kind, _ := q.body["type"].(string)
	if !slices.Contains([]string{"", "on-demand", "ondemand", "bid", "reserved"}, kind) {
		return refuse(http.StatusBadRequest, "invalid_args", "Unknown type.")
	}
	filters := merge(object{}, q.body)
	for _, setting := range []string{"order", "limit", "type", "allocated_storage", "target_reliability"} {
		delete(filters, setting)
	}
	rows := []object{}
	for _, offer := range s.config.Offers {
		row := s.offerRow(offer, kind == "bid", numberOr(q.body["allocated_storage"], 8))
		match, err := matches(offer.filterFields(row), filters)
		if err != nil {
			return refuse(http.StatusBadRequest, "invalid_args", err.Error())
		}
		if match && (!s.taken(offer.ID) || q.fault == TakenOffers) {
			rows = append(rows, row)
		}
	}
	order, _ := q.body["order"].([]any)
	for _, by := range slices.Backward(order) {
		if pair, _ := by.([]any); len(pair) == 2 {
			sortRows(rows, fmt.Sprint(pair[0]), pair[1] == "desc")
		}
	}
	rows = rows[:min(len(rows), int(max(0, min(numberOr(q.body["limit"], 64), 64))))]
	s.searchedRows += len(rows)
	return ok(object{"offers": rows})
}

func (s *Server) gpuNames(w http.ResponseWriter, _ *http.Request) {
	var names []string
	for _, offer := range s.config.Offers {
		names = append(names, offer.GPUName)
	}
	slices.Sort(names)
	ok(object{"success": true, "gpu_names": slices.Compact(names)}).write(w)
}

// numberOr reads a number, which vast's CLI often sends as a string.
func numberOr(value any, otherwise float64) float64 {
	if n, err := strconv.ParseFloat(fmt.Sprint(value), 64); err == nil {
		return n
	}
	return otherwise
}
