package vast_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/fedsub/fedsub/vast"
	"github.com/fedsub/fedsub/vast/vasttest"
)

func TestSampleList(t *testing.T) {
	pages := map[string][]byte{"": sample(t, "list-instances-page1"), "aW52ZW50ZWQtY3Vyc29yLTE+Pw==": sample(t, "list-instances-page2")}
	instances, err := serving(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = w.Write(pages[r.URL.Query().Get("after_token")])
	}).List(t.Context())
	must(t, err)
	var got []string
	for _, i := range instances {
		phase, reason := i.Phase()
		got = append(got, fmt.Sprintf("%d %s $%.2f %v %s %.30s", i.ID, i.Label, i.Cost(vast.Usage{DiskGB: i.DiskGB}), i.Endpoints(), phase, reason))
	}
	if diff := cmp.Diff([]string{
		"9001 fedsub-demo-1 $0.33 [{203.0.113.10 40022} {ssh4.vast.example 19001}] running ",
		"9002 fedsub-demo-2 $0.33 [{ssh4.vast.example 19002}] booting ",
		"9003 fedsub-demo-3 $0.33 [{ssh4.vast.example 19003}] booting ",
		"9004 fedsub-demo-4 $0.33 [{ssh4.vast.example 19004}] dead failed to start: Error respons",
		"9005 fedsub-demo-5 $0.33 [{ssh4.vast.example 19005}] dead failed to start: Error respons",
		"9006 fedsub-demo-6 $0.17 [{ssh4.vast.example 19006}] dead the bid was lost",
		"9007  $0.33 [{ssh4.vast.example 19007}] running ",
	}, got); diff != "" {
		t.Error(diff)
	}

	cached, err := json.Marshal(instances)
	must(t, err)
	var read []vast.Instance
	must(t, json.Unmarshal(cached, &read))
	if diff := cmp.Diff(instances, read); diff != "" || strings.Contains(string(cached), "invented-token") {
		t.Errorf("cached as %s: %s", cached, diff)
	}
}

func TestAListIsWholeOrAnError(t *testing.T) {
	server, client := start(t, vasttest.Config{})
	for range 60 {
		server.AddForeign("")
	}
	if all, err := client.List(t.Context()); len(all) != 60 || err != nil || server.Count(vasttest.List) != 3 {
		t.Errorf("%d instances from %d pages, %v", len(all), server.Count(vasttest.List), err)
	}
	server.Inject(vasttest.List, "", 1)
	server.Inject(vasttest.List, vasttest.Gateway, vasttest.Always)
	if all, err := client.List(t.Context()); all != nil || err == nil {
		t.Errorf("with a page missing: %d instances, %v", len(all), err)
	}
	for _, body := range []string{"", "null", "{}", `{"instances":null}`, `{"instances":[{}]}`, `{"instances":[],"next_token":"again"}`, `{"success":false,"instances":[]}`} {
		if _, err := answering(t, 200, body).List(t.Context()); err == nil {
			t.Errorf("%q passed for a list", body)
		}
	}
}

func TestAHostileHostCannotSpoilTheList(t *testing.T) {
	all, err := answering(t, 200, `{"instances":[{"id":1.0,"actual_status":"loading","start_date":1e300,"dph_total":{},"label":7,
		"status_msg":"`+strings.Repeat("pulling ", 100)+`Failed to pull image \u001b]0;x\u0007\u009b","ssh_host":"-oProxyCommand=x","ssh_port":22,
		"public_ipaddr":"a;b","ports":{"22/tcp":[{"HostPort":"22"}]}},
		{"id":2,"ports":[],"ssh_host":"host","ssh_port":70000,"actual_status":"running","status_msg":"success, running unauthorized/image"}]}`).List(t.Context())
	must(t, err)
	phase, reason := all[0].Phase()
	if phase != vast.Dead || strings.ContainsAny(reason, "\x1b\a\u009b") || all[0].Endpoints() != nil || all[1].Endpoints() != nil {
		t.Errorf("%s %q %+v", phase, reason, all)
	}
	if phase, _ := all[1].Phase(); phase != vast.Running {
		t.Errorf("an image's name made the instance %s", phase)
	}
	_, err = json.Marshal(all)
	must(t, err)
}

func TestPhaseOfEveryFlaw(t *testing.T) {
	for flaw, want := range map[vasttest.Flaw]string{
		"": "running ", vasttest.NeverBoots: "booting ", vasttest.BadImage: "dead failed to start", vasttest.CannotStart: "dead failed to start",
		vasttest.BornStopped: "dead the bid was lost", vasttest.Outbid: "dead the bid was lost", vasttest.OutbidWaiting: "dead the bid was lost",
		vasttest.Exited: "dead", vasttest.Frozen: "dead the instance was frozen", vasttest.Offline: "dead the host is offline", vasttest.Unknown: "dead the host is offline",
	} {
		server, client := start(t, vasttest.Config{})
		server.Spoil(flaw)
		_, err := client.Create(t.Context(), 7001, vast.Order{Label: "l", Image: "i", Bid: 0.2})
		must(t, err)
		all, err := client.List(t.Context())
		must(t, err)
		if phase, reason := all[0].Phase(); !strings.HasPrefix(string(phase)+" "+reason, want) {
			t.Errorf("%s: %s %s", flaw, phase, reason)
		}
	}
}

func TestShow(t *testing.T) {
	for name, want := range map[string]bool{"show-instance": true, "show-instance-gone": false} {
		if _, found, err := answering(t, 200, string(sample(t, name))).Show(t.Context(), 9001); found != want || err != nil {
			t.Errorf("%s: %v, %v", name, found, err)
		}
	}
	server, client := start(t, vasttest.Config{Boot: time.Hour})
	id, err := client.Create(t.Context(), 7001, order)
	must(t, err)
	server.Inject(vasttest.Show, vasttest.ShowAsList, 1)
	i, _, err := client.Show(t.Context(), id)
	if phase, _ := i.Phase(); i.ID != id || phase != vast.Booting || err != nil {
		t.Errorf("%+v, %v", i, err)
	}
}
