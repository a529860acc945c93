package pages_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/testing/browser"
	"github.com/fedsub/fedsub/internal/testing/rig"
)

// checkReading checks what the first chart says: the round, and every digit of its loss.
func checkReading(t *testing.T, b *browser.Browser, how string, round int) {
	t.Helper()
	want := fmt.Sprintf("round %d\n%s", round, strconv.FormatFloat(lossOf(round), 'f', -1, 64))
	if got := b.Text(".readout > div"); got != want {
		t.Errorf("%s the chart reads %q, want %q", how, got, want)
	}
}

// markOf is an expression for a label on the first chart's x axis.
func markOf(round int) string {
	return fmt.Sprintf(`[...document.querySelectorAll("figure:first-child text.x")].find(e => e.textContent == "%d")`, round)
}

// above returns the point in the first chart's plot that lies above a label of its x axis.
func above(b *browser.Browser, round int) browser.Point {
	mark := b.Locate(markOf(round))
	return browser.Point{X: mark.X, Y: mark.Y - 60}
}

func labels(axis string) string {
	return `[...document.querySelectorAll("figure:first-child text.` + axis + `")].map(e => e.textContent).join(" ")`
}

func TestReadingAnyOfTenThousandRounds(t *testing.T) { inEveryPlace(t, readAnyOfTenThousandRounds) }

func readAnyOfTenThousandRounds(t *testing.T, where place) {
	r, keys := where.user(t)
	id := longRun(r, keys, 4, 10_000)
	r.Expect(0, "report", id, "-o", "long.html")
	b := browser.Start(t)
	b.Open("file://" + r.Path("long.html"))
	b.Await(chartsAreLive)
	b.Photograph("long-" + where.name)
	contains(t, "the workers", b.Text("#worker-list"), where.name)
	checkReading(t, b, "at first", 10_000)

	b.Eval(`document.querySelector(".plot").focus()`)
	b.Press("PageUp", "ArrowLeft", "ArrowLeft", "ArrowRight")
	checkReading(t, b, "after keys", 9899)
	b.Type("#round", "7321")
	checkReading(t, b, "after typing", 7321)

	for range 5 {
		b.Click("#zoom-in")
	}
	b.Hover(above(b, 7324))
	checkReading(t, b, "under the pointer", 7324)
	b.Click("#reset")
	b.Drag(above(b, 4000), above(b, 8000))
	contains(t, "the axis after a drag", b.Eval(labels("x")), "5000 6000 7000")

	b.Click("#reset")
	b.Click(".log-scale")
	b.Check(labels("y"), "0.01 0.1 1")
	b.Choose("#axis", "seconds")
	contains(t, "the axis of time", b.Eval(labels("x")), "1h 2h")
	b.Choose("#axis", "round")

	b.Click("#clients")
	b.Check(`document.querySelectorAll("figure:first-child .client .line").length`, "4")
	b.Eval(`document.querySelector(".plot").focus()`)
	b.Press("Escape", "ArrowDown")
	contains(t, "the reading of a client", b.Text(".readout"), "client 0", strconv.FormatFloat(lossOf(10_000)*0.9, 'f', -1, 64))
	b.Photograph("long-clients-" + where.name)
	b.Click("#clients")

	// The model's norm wobbles in its ninth digit. Round 1 is the real one, so the zoom leaves it out.
	b.Type("#round", "5000")
	b.Click("#zoom-in")
	b.Check(`[...document.querySelectorAll("figure")].find(f => f.innerText.includes("Model norm")).querySelector(".line").getBBox().height < 1`, "true")

	b.BecomePhone()
	b.Type("#round", "400")
	for range 3 {
		b.Tap(b.Locate(browser.First("#zoom-in")))
	}
	b.Await(markOf(410))
	b.Tap(above(b, 410))
	checkReading(t, b, "under a finger", 410)

	if slices.ContainsFunc(b.Requests[1:], func(url string) bool { return !strings.HasPrefix(url, "data:") }) || len(b.Problems) > 0 {
		t.Errorf("the report asked for %v, and complained of %v", b.Requests, b.Problems)
	}
}

func TestAReportReadsWithoutScripts(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	id := longRun(r, "", 2, 500)
	r.Expect(0, "report", id, "-o", "long.html")
	b := browser.Start(t)
	b.Do("Emulation.setScriptExecutionDisabled", browser.Object{"value": true})
	b.Open("file://" + r.Path("long.html"))
	b.Photograph("no-scripts")
	b.Check(`document.querySelector(".plot[tabindex]")`, "null")
	b.Check(`[...document.querySelectorAll("figure .line")].filter(l => l.getBBox().width > 200).length`, "5")
	b.Check(`[...document.querySelectorAll("button, input, select")].some(e => e.checkVisibility())`, "false")
	contains(t, "the first chart", b.Text("figure"), "loss", "last", fmt.Sprintf("%.4g", lossOf(500)))
}
