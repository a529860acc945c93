package watch_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

func TestPagesInChromium(t *testing.T) {
	testenv.Need(t, "chromium")
	t.Parallel()
	r := rig.New(t)
	id := startGated(r)
	s, b := startServer(t, r), startBrowser(t)
	const text = "document.body.innerText"

	b.open(s.link)
	b.await(`location.pathname == "/"`)
	contains(t, "the list", b.eval(text), id, "running", "2 of 3", "loss 2")
	b.photograph("list")
	b.eval(`document.querySelector("td a").click()`)
	b.await(`document.querySelector(".lanes")` + " != null")
	contains(t, "the live page", b.eval(text), "2 of 3", markup, "unreported")
	b.photograph("live")

	// The page follows the run without loading anew, and keeps what was unfolded.
	b.eval(`window.same = document.getElementById("events").open = true`)
	r.Write("go", "")
	b.await(`document.querySelector("h1 .finished") != null`)
	if b.eval(`window.same && document.getElementById("events").open`) != "true" {
		t.Error("the live page lost its state")
	}

	r.Wait(0, id)
	r.Expect(0, "report", id, "-o", "report.html")
	file := "file://" + r.Path("report.html")
	b.open(file)
	b.await(`location.protocol == "file:"`)
	contains(t, "the report", b.eval(text), "3 of 3", "Stragglers", "GPU-hours", "Change norm", "first", markup)
	b.photograph("report")
	for expression, want := range map[string]string{
		`document.title`: id + " · fedsub",
		`document.querySelectorAll("img, script").length`:                                            "0",
		`document.querySelectorAll(".lanes svg").length`:                                             "3",
		`document.querySelectorAll(".lanes .fault").length`:                                          "1",
		`[...document.querySelectorAll(".lanes svg")].every(l => l.getBBox().width > 0)`:             "true",
		`[...document.querySelectorAll("figure .line")].filter(l => l.getBBox().width > 100).length`: "6",
	} {
		if got := b.eval(expression); got != want {
			t.Errorf("%s is %s, want %s", expression, got, want)
		}
	}
	if after := b.requests[slices.Index(b.requests, file)+1:]; slices.ContainsFunc(after, func(url string) bool { return !strings.HasPrefix(url, "data:") }) {
		t.Errorf("the report asked for %v", after)
	}
	rig.Must(t, b.call("Emulation.setDeviceMetricsOverride", object{"width": 400, "height": 800, "deviceScaleFactor": 1, "mobile": false}, nil))
	rig.Must(t, b.call("Emulation.setEmulatedMedia", object{"features": []object{{"name": "prefers-color-scheme", "value": "dark"}}}, nil))
	b.photograph("narrow")
	if b.eval(`document.documentElement.scrollWidth <= innerWidth`) != "true" {
		t.Error("the report is too wide for a narrow window")
	}
	if len(b.problems) > 0 {
		t.Errorf("the browser complained: %s", b.problems)
	}

	// A second browser finds the link used, and signs in with the token.
	rig.Must(t, b.call("Network.clearBrowserCookies", object{}, nil))
	b.open(s.link)
	b.await(text + `.includes("has been used")`)
	b.eval(`(document.forms[0].token.value = "` + s.token + `", document.forms[0].submit())`)
	b.await(text + `.includes("` + id + `")`)
}
