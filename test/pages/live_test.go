package pages_test

import (
	"strings"
	"syscall"
	"testing"

	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/testing/browser"
	"github.com/fedsub/fedsub/internal/testing/rig"
)

// gated has rank 0 wait in round N for the file go.N. If the file fail is there, it then fails
// once, with its error far from the end of its log. Rank 1 is the one that may be on a rental.
const gated = `
toy || exit
[ "$FEDSUB_RANK" = 0 ] && [ "$FEDSUB_ROUND" -ge 3 ] || exit 0
until [ -e "go.$FEDSUB_ROUND" ]; do sleep 0.05; done
rm fail 2>/dev/null || exit 0
cat markup; seq 100; exit 7
`

func note(condition string) string { return `document.getElementById("live").innerText` + condition }

func says(text string) string {
	return `document.querySelector("main").innerText.includes("` + text + `")`
}

func TestALivePage(t *testing.T) {
	inEveryPlace(t, func(t *testing.T, where place) {
		r, keys := where.user(t)
		r.Write("train.sh", gated)
		r.Write("markup", markup+"\n")
		id := r.Submit("count: 2\ncommand: sh train.sh\nfederate: {rounds: 6}\n" + keys)
		r.Start("wait", id)
		r.Await(id, "the third round", func(s *view.Status) bool { return s.Round == 2 && s.Reported == 1 })
		s, b := signIn(t, r)
		b.Do("Emulation.setDeviceMetricsOverride", browser.Object{"width": 420, "height": 800, "deviceScaleFactor": 1, "mobile": false})
		b.Open(s.URL + "/runs/" + id)
		b.Await(chartsAreLive)
		b.Await(says("Round 3 has 1 of 2 updates, and waits for main.0."))
		b.Await(column("#worker-list .state") + ` == "training | idle"`)
		// If the browser took long to start, the held worker is overdue, and the time left is unknown.
		b.Await(says("Time left") + " != " + says("main.0 is overdue"))

		// The page says so while the server stalls, and follows the run again as soon as it answers.
		rig.Must(t, s.Process.Signal(syscall.SIGSTOP))
		b.Await(note(`.includes("waiting for the server")`))
		b.Photograph("stalled-" + where.name)
		b.Eval(`(document.querySelector("#attempts .table").scrollLeft = 40, document.querySelector(".plot").focus())`)
		b.Press("Home")
		rig.Must(t, s.Process.Signal(syscall.SIGCONT))
		b.Await(note(` == "live"`))
		b.Eval(`(window.notes = new Set(), setInterval(() => notes.add(` + note("") + `), 50))`)
		r.Write("go.3", "")
		b.Await(says("3 of 6"))
		b.Check(`[...notes].filter(text => text.startsWith("last updated"))`, "")
		b.Check(`document.querySelector("#attempts .table").scrollLeft`, "40")
		b.Check(`document.activeElement == document.querySelector(".plot")`, "true")
		contains(t, "the reading", b.Text(".readout"), "round 1")

		// Selected text stays, the page admits it, and the rest goes on.
		b.Eval(`getSelection().selectAllChildren(document.querySelector("#cards b"))`)
		r.Write("go.4", "")
		b.Await(says("Round 5 has"))
		b.Await(note(`.includes("selected text")`))
		b.Check(`getSelection()`, "3 of 6")
		b.Eval(`getSelection().removeAllRanges()`)
		b.Await(says("4 of 6"))

		// A log unfolds when its attempt fails, and leads to the whole of it.
		const log = `document.getElementById("log-main.0-1")`
		b.Check(log+".open", "false")
		r.Write("fail", "")
		r.Write("go.5", "")
		b.Await(log + ".open")
		b.Await(log + `.innerText.includes("100")`)
		b.Check(says("markup ran"), "false")
		b.Leave(func() { b.Click("details[data-unfold] a") })
		contains(t, "the whole log", b.Text("body"), markup+"\n1\n2\n")
		b.Check(`document.images.length`, "0")
		b.Problems = nil // Chromium asks for an icon for plain text
		r.Expect(0, "cancel", id)
	})
}

func TestSigningInKeepsTheAddress(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	id := r.Submit("command: [echo, hello]")
	r.Wait(0, id)
	s, b := r.Serve(), browser.Start(t)
	b.Open(s.URL + "/runs/" + id)
	contains(t, "the form", b.Text("main"), "cat "+s.TokenFile)
	for _, token := range []string{"mistyped", s.Token} {
		b.Type("[name=token]", token)
		b.Leave(func() { b.Press("Enter") })
	}
	b.Check("location.pathname", "/runs/"+id)

	b.Open(s.URL + "/runs/" + strings.ToUpper(id))
	contains(t, "the page of an unknown run", b.Text("main"), "There is no run with the id")
	b.Leave(func() { b.Click("main a") })
	contains(t, "the list", b.Text("main"), id)
}
