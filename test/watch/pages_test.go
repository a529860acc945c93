package watch_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/testing/browser"
	"github.com/fedsub/fedsub/internal/testing/rig"
)

func TestPagesInChromium(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	id := startGated(r)
	s, b := startServer(t, r), browser.Start(t)
	const text = "document.body.innerText"

	b.Open(s.Link)
	b.Await(`location.pathname == "/"`)
	contains(t, "the list", b.Eval(text), id, "running", "2 of 3", "loss 2")
	b.Photograph("list")
	b.Eval(`document.querySelector("td a").click()`)
	b.Await(`document.querySelector(".lanes")` + " != null")
	contains(t, "the live page", b.Eval(text), "2 of 3", markup, "unreported")
	b.Photograph("live")

	// The page follows the run without loading anew, and keeps what was unfolded.
	b.Eval(`window.same = document.getElementById("events").open = true`)
	r.Write("go", "")
	b.Await(`document.querySelector("h1 .finished") != null`)
	if b.Eval(`window.same && document.getElementById("events").open`) != "true" {
		t.Error("the live page lost its state")
	}

	r.Wait(0, id)
	r.Expect(0, "report", id, "-o", "report.html")
	file := "file://" + r.Path("report.html")
	b.Open(file)
	b.Await(`location.protocol == "file:"`)
	contains(t, "the report", b.Eval(text), "3 of 3", "Stragglers", "GPU-hours", "Change norm", "first", markup)
	b.Await(`document.querySelector(".plot[tabindex] .line")`)
	b.Photograph("report")
	for expression, want := range map[string]string{
		`document.title`: id + " · fedsub",
		`document.querySelectorAll("img").length`:                                                    "0",
		`document.querySelectorAll(".lanes svg").length`:                                             "3",
		`document.querySelectorAll(".lanes .fault").length`:                                          "1",
		`[...document.querySelectorAll(".lanes svg")].every(l => l.getBBox().width > 0)`:             "true",
		`[...document.querySelectorAll("figure .line")].filter(l => l.getBBox().width > 100).length`: "6",
	} {
		if got := b.Eval(expression); got != want {
			t.Errorf("%s is %s, want %s", expression, got, want)
		}
	}
	if after := b.Requests[slices.Index(b.Requests, file)+1:]; slices.ContainsFunc(after, func(url string) bool { return !strings.HasPrefix(url, "data:") }) {
		t.Errorf("the report asked for %v", after)
	}
	b.Do("Emulation.setDeviceMetricsOverride", browser.Object{"width": 400, "height": 800, "deviceScaleFactor": 1, "mobile": false})
	b.Do("Emulation.setEmulatedMedia", browser.Object{"features": []browser.Object{{"name": "prefers-color-scheme", "value": "dark"}}})
	b.Photograph("narrow")
	if b.Eval(`document.documentElement.scrollWidth <= innerWidth`) != "true" {
		t.Error("the report is too wide for a narrow window")
	}
	if len(b.Problems) > 0 {
		t.Errorf("the browser complained: %s", b.Problems)
	}

	// A second browser finds the link used, and signs in with the token.
	b.Do("Network.clearBrowserCookies", browser.Object{})
	b.Open(s.Link)
	b.Await(text + `.includes("has been used")`)
	b.Eval(`(document.forms[0].token.value = "` + s.Token + `", document.forms[0].submit())`)
	b.Await(text + `.includes("` + id + `")`)
}
