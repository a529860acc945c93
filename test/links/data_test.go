package links

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/aggregate/weights"
	"github.com/fedsub/fedsub/internal/backend/rental/vastai"
	"github.com/fedsub/fedsub/internal/testing/box"
	"github.com/fedsub/fedsub/internal/testing/market"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/toy"
	"github.com/fedsub/fedsub/vast/vasttest"
)

// sparseFile makes a file of zeros that takes no room.
func sparseFile(r *rig.Rig, name string, size int64) {
	rig.Must(r.T, os.Truncate(r.Write(name, ""), size))
}

func TestEachClientGetsOnlyItsOwnShard(t *testing.T) {
	r, seen := newUser(t), box.Outside(t)
	r.Configure(rig.Quick + box.Listed(r, 2, box.Host(t, r, box.Options{})))
	for _, client := range []int{0, 1, 2, 10} {
		r.Write(fmt.Sprintf("../sets/part-%d.txt", client), fmt.Sprintln("of", client))
	}
	r.Write("../labels", "for all\n")
	// The project's own link to the data must not bring all of it along.
	rig.Must(t, os.Symlink("../sets", r.Path("data")))
	const sync = `sync: [., {from: ../sets, to: data, shard: "part-{client}.*", variable: DATA}, {from: ../labels, to: more/labels}]`

	status := r.Wait(0, r.Submit(`{backend: ssh, count: 2, command: 'cat more/labels $DATA/*', `+sync+`}`))
	for rank, w := range status.Workers {
		rig.Equal(t, "what a rank finds", fmt.Sprintf("for all\nof %d\n", rank), r.Read(w.Attempts[0].Log))
	}
	status = r.Wait(0, r.Submit(`{backend: local, command: 'ls $DATA | wc -l', `+sync+`}`))
	rig.Equal(t, "what a worker at home finds", "4\n", r.Read(status.Workers[0].Attempts[0].Log))

	status = r.Wait(0, r.Submit(fmt.Sprintf(`{backend: ssh, command: toy, retries: 0, federate: {rounds: 1, clients: 3}, %s,
		env: {TOY_BEFORE: 'test -e data/part-$FEDSUB_CLIENT.txt && ls data | wc -l >> %s/counts'}}`, sync, seen)))
	r.CheckModel(status, toy.Everyone(3, 1))
	if counts := strings.Fields(r.Read(seen + "/counts")); len(counts) != 4 || counts[0] != "1" || counts[3] != "3" {
		t.Errorf("task after task found %v shards", counts)
	}

	refusal := r.Expect(2, "submit", r.Write("job.yaml", `{backend: ssh, count: 4, command: 'true', `+sync+`}`)).Stderr
	if !strings.Contains(refusal, "client 3 has no shard") {
		t.Errorf("with a shard missing: %s", refusal)
	}
}

func TestSyncIsCompressedOnASlowLink(t *testing.T) {
	r := newUser(t)
	b := box.Host(t, r, box.Options{})
	r.Configure(rig.Quick + box.Listed(r, 1, b))
	r.Wait(0, r.Submit("{backend: ssh, command: 'true'}"))
	var rows strings.Builder
	for i := 0; rows.Len() < 40<<20; i++ {
		fmt.Fprintf(&rows, "%d,some label,0.25,0.5,the same words in every row of the table\n", i)
	}
	r.Write("table.csv", rows.String())
	b.Throttle(8 << 20)
	before, _ := b.Traffic()
	status := r.Wait(0, r.Submit("{backend: ssh, command: 'wc -c < table.csv', sync: [table.csv]}"))
	rig.Equal(t, "its size there", fmt.Sprintln(rows.Len()), r.Read(status.Workers[0].Attempts[0].Log))
	if after, _ := b.Traffic(); after-before > int64(rows.Len()/3) {
		t.Errorf("%d bytes took %d", rows.Len(), after-before)
	}
}

func TestOffersCountTheBytesThatWillMove(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	server := market.StartAsIs(t, r, vasttest.Config{Offers: []vasttest.Offer{
		{Price: 0.30, DownPrice: 0.02, UpPrice: 0.02}, {Price: 0.60, DownPrice: 0.0001, UpPrice: 0.0001},
	}})
	sparseFile(r, "../big", 200e9)
	rig.Must(t, weights.Write(r.Path("half.safetensors"), weights.Safetensors,
		[]weights.Array{{Name: "w", DType: weights.BF16, Shape: []int{1000, 1000}, Values: make([]float64, 1e6)}}))
	const data = "sync: [{from: ../big, to: data}]"
	for _, test := range []struct {
		keys, says        string
		paysForCheapBytes bool
	}{
		{"federate: {rounds: 100}", "not known before round 0", false},
		{data, "sends each machine 200 GB", true},
		{"federate: {rounds: 100, compress: none, init: {size: 2G}}", "2.1 GB to a machine and 2.1 GB back", true},
		{"federate: {rounds: 100, compress: int4, init: {size: 2G}}", "277 MB to a machine and 277 MB back", false},
		{"federate: {rounds: 100, compress: int8, init: half.safetensors, clients: 3}", "1.0 MB to a machine and 3.0 MB back", false},
	} {
		path := r.Write("job.yaml", "{backend: vast, command: x, burst: {budget: 9, disk: 300G}, "+test.keys+"}")
		for _, command := range [][]string{{"offers", path}, {"submit", "--dry-run", path}} {
			if out := r.Expect(0, command...).Stdout; !strings.Contains(out, test.says) {
				t.Errorf("%s does not say %q:\n%s", command[0], test.says, out)
			}
		}
		var quotes []vastai.Quote
		rig.Must(t, json.Unmarshal([]byte(r.Expect(0, "offers", path, "--json").Stdout), &quotes))
		if got := quotes[0].Rate > quotes[1].Rate; got != test.paysForCheapBytes {
			t.Errorf("%s: the first offer is %+v", test.keys, quotes[0])
		}
	}
	refusal := r.Expect(2, "submit", r.Write("job.yaml", "{backend: vast, command: x, burst: {budget: 9}, "+data+"}")).Stderr
	if !strings.Contains(refusal, "raise burst.disk") {
		t.Errorf("200 GB for a disk of 40: %s", refusal)
	}
	status := r.Wait(3, r.Submit("{backend: vast, command: x, burst: {budget: 1, disk: 300G, max_price: 0.5}, "+data+"}"))
	if len(server.History()) > 0 {
		t.Errorf("it rented with $1, though the data costs $4: %s", status.Reason)
	}
}

func TestInstallRunsOnceForEachRental(t *testing.T) {
	r, notes := newUser(t), box.Outside(t)
	server := market.Start(t, r, vasttest.Config{})
	r.Write("requirements.txt", "install\n")
	// The first try at round 1 fails, so a second attempt starts on the same machine.
	status := r.Wait(0, r.Submit(fmt.Sprintf(`{backend: vast, command: toy, sync: [requirements.txt], federate: {rounds: 2},
		env: {TOY_BEFORE: '[ $FEDSUB_ROUND.$FEDSUB_ATTEMPT != 1.1 ]'},
		burst: {budget: 1, install: 'cat requirements.txt >> %[1]s/ran', setup: 'echo setup >> %[1]s/ran'}}`, notes)))
	if ran := r.Read(notes + "/ran"); !strings.HasPrefix(ran, "install\nsetup\n") || strings.Count(ran, "install") != 1 || len(status.Workers[0].Attempts) != 2 {
		t.Errorf("%d attempts ran:\n%s", len(status.Workers[0].Attempts), ran)
	}
	status = r.Wait(3, r.Submit(`{backend: vast, command: 'true', retries: 1, burst: {budget: 1, install: "ls nothing\ntrue"}}`))
	if !strings.Contains(status.Reason, "burst.install exited with") || len(server.History()) != 2 {
		t.Errorf("after %d rentals: %s", len(server.History()), status.Reason)
	}
	noBans(r)
}

func noBans(r *rig.Rig) {
	r.T.Helper()
	if bans := strings.TrimSpace(r.Expect(0, "offers", "--json").Stdout); bans != "[]" {
		r.T.Errorf("machines are banned: %s", bans)
	}
}

func TestALongLogKeepsItsHeadAndItsTail(t *testing.T) {
	r := newUser(t)
	r.Configure(rig.Quick + box.Listed(r, 1, box.Host(t, r, box.Options{})))
	status := r.Wait(3, r.Submit(`{backend: ssh, retries: 0, command: 'echo start; head -c 300M /dev/zero; echo the error; exit 1'}`))
	log := r.Read(status.Workers[0].Attempts[0].Log)
	leftOut := fmt.Sprintf("fedsub: %d bytes are left out here\n", 40<<20+len("start\nthe error\n"))
	if !strings.HasPrefix(log, "start\n") || !strings.HasSuffix(log, "the error\n") || !strings.Contains(log, leftOut) || len(log) > 261<<20 {
		t.Errorf("a log of %d bytes, with the text %q", len(log), strings.ReplaceAll(log, "\x00", ""))
	}
}
