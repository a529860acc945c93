package vast_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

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
