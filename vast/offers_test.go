package vast_test

import (
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fedsub/fedsub/vast"
	"github.com/fedsub/fedsub/vast/vasttest"
)

func ids(offers []vast.Offer) (ids []vast.OfferID) {
	for _, o := range offers {
		ids = append(ids, o.ID)
	}
	return ids
}

func TestSearchChecksRowsItself(t *testing.T) {
	client := answering(t, 200, string(sample(t, "search-offers"))) // it ignores the filters
	for _, c := range []struct {
		query vast.Query
		want  string
	}{
		{vast.Query{}, "[7001 7003]"},
		{vast.Query{GPUs: 2}, "[7002]"},
		{vast.Query{GPUNames: []string{"rtx_4090"}}, "[7001]"},
		{vast.Query{MinVRAMGB: 24}, "[7001 7003]"},
		{vast.Query{MinVRAMGB: 80}, "[7003]"},
		{vast.Query{MaxPrice: 0.33, DiskGB: 40}, "[7001]"},
		{vast.Query{MaxPrice: 0.33, DiskGB: 41}, "[]"},
		{vast.Query{Avoid: []vast.MachineID{5010}}, "[7003]"},
		{vast.Query{MinCUDA: 12.9}, "[]"},
		{vast.Query{MinReliability: 0.999}, "[]"},
		{vast.Query{DiskGB: 500}, "[]"},
		{vast.Query{MinCPUs: 17}, "[]"},
		{vast.Query{MinRAMGB: 128}, "[]"},
		{vast.Query{Arch: "arm64"}, "[]"},
	} {
		if offers, err := client.Search(t.Context(), c.query); err != nil || fmt.Sprint(ids(offers)) != c.want {
			t.Errorf("%+v: %v, %v; want %s", c.query, ids(offers), err, c.want)
		}
	}
}

func TestAMissingPriceIsNotFree(t *testing.T) {
	offers, err := answering(t, 200, `{"offers":[{"id":1,"num_gpus":1,"disk_space":99},{"id":2,"num_gpus":1,"disk_space":99,"dph_total":"0.5"}]}`).Search(t.Context(), vast.Query{})
	must(t, err)
	if len(offers) != 1 || offers[0].Cost(vast.Usage{UpGBPerHour: 1}) <= 0.5 {
		t.Errorf("%+v", offers)
	}
}

func TestTheServerUnderstandsEveryFilter(t *testing.T) {
	_, client := start(t, vasttest.Config{Offers: []vasttest.Offer{
		{Price: 0.1, GPUName: "L40S", VRAMMB: 46068}, {Price: 0.2}, {Price: 0.3, GPUName: "L40S", VRAMMB: 46068},
	}})
	offers, err := client.Search(t.Context(), vast.Query{
		GPUNames: []string{"l40s"}, MinVRAMGB: 48, MinCUDA: 12.4, MinReliability: 0.9, MaxPrice: 1, DiskGB: 40, MinCPUs: 2, MinRAMGB: 8,
		Avoid: []vast.MachineID{5001}, Limit: 1,
	})
	if err != nil || fmt.Sprint(ids(offers)) != "[7003]" {
		t.Errorf("%v, %v", ids(offers), err)
	}
}

func TestABidStaysUnderTheMaximumPrice(t *testing.T) {
	_, client := start(t, vasttest.Config{Offers: []vasttest.Offer{{Price: 1, MinBid: 0.5}}})
	for limit, want := range map[float64]float64{0: 0.55, 0.53: 0.52} {
		offers, err := client.Search(t.Context(), vast.Query{Interruptible: true, MaxPrice: limit, DiskGB: 40})
		must(t, err)
		if o := offers[0]; math.Abs(o.Bid-want) > 1e-9 || math.Abs(o.Cost(vast.Usage{DiskGB: 40})-want-0.01) > 1e-9 {
			t.Errorf("under %v: %+v", limit, o)
		}
	}
}

func TestRankByRealCost(t *testing.T) {
	offers := []vast.Offer{
		{ID: 1, Prices: vast.Prices{GPU: 0.30, Disk: 0.001, Down: 0.04, Up: 0.02}},
		{ID: 2, Prices: vast.Prices{GPU: 0.40}, Reliability: 1},
		{ID: 3, Prices: vast.Prices{GPU: 0.40}, DirectPorts: 1},
	}
	if got := offers[0].Cost(vast.Usage{DiskGB: 40, DownGBPerHour: 2, UpGBPerHour: 3, SetupGB: 10, Hours: 5}); math.Abs(got-0.56) > 1e-9 {
		t.Errorf("cost %v, want 0.30 + 0.04 + (2+2)*0.04 + 3*0.02", got)
	}
	for usage, want := range map[vast.Usage]string{
		{}: "[1 3 2]", {DiskGB: 200}: "[3 2 1]", {UpGBPerHour: 6}: "[3 2 1]", {SetupGB: 10}: "[3 2 1]", {SetupGB: 10, Hours: 100}: "[1 3 2]",
	} {
		slices.Reverse(offers)
		if got := fmt.Sprint(ids(vast.Rank(offers, usage))); got != want {
			t.Errorf("%+v: %s, want %s", usage, got, want)
		}
	}
}

func TestTheServerAndTheClientEachApplyTheFiltersOfAFirstRun(t *testing.T) {
	query := vast.Query{
		Vendor: "nvidia", MinCapability: 700, MaxCapability: 900, MinDownMbps: 100, MinUpMbps: 50, MinDuration: 24 * time.Hour,
		DirectPort: true, Countries: []string{"DE"}, Datacenter: true,
	}
	const sound = `"num_gpus":1,"disk_space":99,"dph_total":1,"direct_port_count":1,"geolocation":"Bavaria, DE"`
	for field, spoil := range map[string]func(*vasttest.Offer){
		`"gpu_arch":"amd"`:           func(o *vasttest.Offer) { o.Vendor = "amd" },
		`"compute_cap":610`:          func(o *vasttest.Offer) { o.Capability = 610 },
		`"compute_cap":1200`:         func(o *vasttest.Offer) { o.Capability = 1200 },
		`"inet_down":99`:             func(o *vasttest.Offer) { o.DownMbps = 99 },
		`"inet_up":49`:               func(o *vasttest.Offer) { o.UpMbps = 49 },
		`"duration":3600`:            func(o *vasttest.Offer) { o.Duration = time.Hour },
		`"direct_port_count":0`:      func(o *vasttest.Offer) { o.WithoutDirect = true },
		`"geolocation":"Oregon, US"`: func(o *vasttest.Offer) { o.Location = "Oregon, US" },
		`"geolocation":""`:           func(o *vasttest.Offer) { o.Location = "" },
		`"datacenter":false`:         func(o *vasttest.Offer) { o.Datacenter = false },
	} {
		market := slices.Repeat([]vasttest.Offer{{Location: "Bavaria, DE", Datacenter: true}}, 2)
		spoil(&market[0])
		server, filtering := start(t, vasttest.Config{Offers: market})
		ignoring := answering(t, 200, fmt.Sprintf(`{"offers":[{"id":7001,%s,%s},{"id":7002,%[1]s}]}`, sound, field))
		for _, client := range []*vast.Client{filtering, ignoring} {
			if offers, err := client.Search(t.Context(), query); err != nil || fmt.Sprint(ids(offers)) != "[7002]" || server.SearchedRows() != 1 {
				t.Errorf("%s: %v from %d rows, %v", field, ids(offers), server.SearchedRows(), err)
			}
		}
	}
}

func TestASearchFetchesMoreThanOneAnswerHolds(t *testing.T) {
	for limit, want := range map[int]int{0: 32, 64: 64, 100: 100, 500: 150} {
		server, client := start(t, vasttest.Config{Offers: make([]vasttest.Offer, 150)})
		offers, err := client.Search(t.Context(), vast.Query{Limit: limit})
		if distinct := len(slices.Compact(ids(offers))); err != nil || distinct != want || server.SearchedRows() != want {
			t.Errorf("for a limit of %d: %d offers from %d rows, %v", limit, distinct, server.SearchedRows(), err)
		}
	}
}

func TestASlowLinkMakesACheapOfferDear(t *testing.T) {
	offers := []vast.Offer{
		{ID: 1, Prices: vast.Prices{GPU: 0.30}, DownMbps: 100, UpMbps: 50},
		{ID: 2, Prices: vast.Prices{GPU: 0.35}, DownMbps: 1000, UpMbps: 1000},
	}
	heavy := vast.Usage{DownGBPerHour: 9, UpGBPerHour: 9}
	if got := offers[0].CostWithWaits(heavy); math.Abs(got-0.30*1.6) > 1e-9 {
		t.Errorf("cost %v, want the rent of an hour, and of 12 and 24 minutes", got)
	}
	if light, loaded := ids(vast.Rank(offers, vast.Usage{})), ids(vast.Rank(offers, heavy)); light[0] != 1 || loaded[0] != 2 {
		t.Errorf("without traffic %v, and with it %v", light, loaded)
	}
}

func TestTheServerTakesEveryDocumentedFilter(t *testing.T) {
	const documented = `verified rentable rented gpu_name reliability has_sla expected_reliability num_gpus gpu_ram duration machine_id
		dlperf_per_dphtotal dph_total flops_per_dphtotal geolocation gpu_arch dlperf cuda_max_good inet_down inet_up inet_down_cost
		inet_up_cost driver_version compute_cap cpu_arch has_avx cpu_cores cpu_cores_effective cpu_ghz cpu_ram datacenter external
		disk_bw disk_space bw_nvlink gpu_max_power gpu_max_temp gpu_mem_bw gpu_total_ram gpu_frac gpu_display_active direct_port_count
		host_id id min_bid mobo_name pci_gen pcie_bw storage_cost static_ip total_flops os_version ubuntu_version verification vms_enabled`
	server, _ := start(t, vasttest.Config{})
	for _, field := range append(strings.Fields(documented), "invented") {
		answer, err := http.Post(server.URL+"/api/v0/bundles/", "application/json", strings.NewReader(`{"target_reliability":0.9,"`+field+`":{"neq":-1}}`))
		must(t, err)
		answer.Body.Close()
		if (answer.StatusCode == http.StatusOK) == (field == "invented") {
			t.Errorf("%s: %s", field, answer.Status)
		}
	}
}
