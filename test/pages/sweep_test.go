package pages_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/testing/browser"
	"github.com/fedsub/fedsub/internal/testing/rig"
)

// train reports a loss that falls fastest with a learning rate of 0.1, and a metric whose name is markup.
const train = `
toy || exit
awk -v lr="$LR" -v round="$FEDSUB_ROUND" -v rank="$FEDSUB_RANK" 'BEGIN {
	loss = (lr == 0.1 ? 1 : lr == 0.01 ? 2 : 4) / (round + 1) + rank / 100
	printf "{\"metrics\": {\"loss\": %g, \"aaa_step\": %d, \"aab_lr\": %g, \"accuracy\": %g, \"</script><img src=x>\": 1}}", loss, round, lr, 1 - loss / 4
}' >"$FEDSUB_RESULT"
`

const sweep = `
name: 学習率 <b>
count: 2
command: sh train.sh
sweep: {LR: [0.01, 0.1, 1]}
federate: {rounds: 4, keep: {best: 1, metric: loss, mode: min}}
`

func column(selector string) string {
	return fmt.Sprintf(`[...document.querySelectorAll(%q)].map(e => e.innerText.trim()).join(" | ")`, selector)
}

// TestASweep finds the best learning rate on a desktop, on paper and on a phone.
func TestASweep(t *testing.T) {
	inEveryPlace(t, func(t *testing.T, where place) {
		r, keys := where.user(t)
		r.Write("train.sh", train)
		ids := strings.Fields(r.Submit(sweep + keys))
		r.Expect(0, "wait", ids[0], "--sweep", "--timeout", "4m")
		s, b := signIn(t, r)
		checkList(t, b, where)
		b.Leave(func() { b.Click(".sweep a") })
		checkComparison(t, b, where)
		checkPrinted(t, b, "compare-"+where.name, "LR=0.1 has the lowest loss", "0.805", "finished", "aab_lr")

		b.Open(s.URL + "/runs/" + ids[1])
		b.Await(chartsAreLive)
		b.Photograph("run-" + where.name)
		contains(t, "the run's page", b.Text("main"), "学習率 <b>", "LR=0.1", "Best model\nround 4\nloss 0.205", where.name)
		checkPrinted(t, b, "run-"+where.name, "Reason", "GPU-hours", "training", where.name)

		b.BecomePhone()
		for name, path := range map[string]string{"list": "/", "compare": "/compare?sweep=" + ids[0], "run": "/runs/" + ids[1]} {
			b.Open(s.URL + path)
			b.Photograph("phone-" + name + "-" + where.name)
			b.Check(`document.documentElement.scrollWidth <= 375 && innerWidth == 375`, "true")
			b.Check(`[...document.querySelectorAll(".stacked td")].filter(e => e.getBoundingClientRect().right > 375).length`, "0")
			contains(t, "the "+name+" on a phone", b.Text("main"), "4 of 4", "loss", "0.205")
		}
	})
}

func checkList(t *testing.T, b *browser.Browser, where place) {
	contains(t, "the list", b.Text("main"), "学習率 <b> is a sweep over LR", "loss 0.205", "accuracy 0.9487")
	b.Leave(func() { b.Choose("[name=sort]", "loss") })
	b.Check(column(".swept"), "LR=0.1 | LR=0.01 | LR=1")
	b.Photograph("list-" + where.name)

	b.Type("[name=find]", "学習 lr=0.")
	b.Leave(func() { b.Press("Enter") })
	b.Check(column(".swept"), "LR=0.1 | LR=0.01")
	b.Click("tr:nth-child(2) [name=run]")
	b.Click("tr:nth-child(3) [name=run]")
	b.Leave(func() { b.Click("#compare") })
	b.Check(column("td.setting"), "0.1 | 0.01")
	b.Leave(func() { b.Click("nav a") })
}

func checkComparison(t *testing.T, b *browser.Browser, where place) {
	b.Await(chartsAreLive)
	b.Photograph("compare-" + where.name)
	b.Check(column("#verdict"), "LR=0.1 has the lowest loss: 0.205 in round 4.")
	b.Check(column(".setting"), "LR | 0.1 | 0.01 | 1")
	b.Check(`document.querySelectorAll("img, h1 b").length`, "0")
	contains(t, "the charts", b.Text("#charts"), "</script><img src=x>")

	const values = "figure:first-child .readout b"
	b.Hover(above(b, 3))
	b.Check(column(values), "0.255 | 0.505 | 1.005")
	b.Click("#ranking tr:last-child .drawn")
	b.Check(column(values), "0.255 | 0.505")
	b.Check(`document.querySelectorAll("figure:first-child .line").length`, "2")
	b.Click("#ranking tr:last-child .drawn")

	b.Check(`document.getElementById("by-cost") != null`, fmt.Sprint(where.name == "vast"))
	if where.name == "vast" {
		b.Choose("#axis", "cost")
		contains(t, "the axis of cost", b.Eval(labels("x")), "$0 $0.0")
	}
}

func TestComparingInFiles(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Write("train.sh", train)
	ids := strings.Fields(r.Submit(sweep, "--name", "=1+1"))
	r.Expect(0, "wait", ids[0], "--sweep")

	remarks := r.Expect(0, "report", ids[2], "--sweep").Stderr
	contains(t, "the remarks", remarks, "LR=0.1 has the lowest loss", "-compared.html")
	rows := strings.Split(r.Expect(0, "report", ids[0], ids[1], "--format", "csv", "-o", "-").Stdout, "\n")
	if len(rows) != 1+2*4+1 || !strings.HasPrefix(rows[0], "run,name,setting.LR,round,") || !strings.HasPrefix(rows[1], ids[1]+",'=1+1,0.1,1,") {
		t.Errorf("the CSV of two runs is %q", rows)
	}
	rows = strings.Split(r.Expect(0, "report", ids[0], "--sweep", "--sort", "aab_lr", "--format", "summary", "-o", "-").Stdout, "\n")
	if len(rows) != 1+3+1 || !strings.HasPrefix(rows[1], ids[2]) {
		t.Errorf("the summary by aab_lr is %q", rows)
	}
	contains(t, "the error", r.Expect(2, "report", ids[0], "--sweep", "--sort", "los").Stderr, `"los"`, "loss, accuracy")
	contains(t, "the error", r.Expect(2, "report", ids[0], ids[1], "--format", "trace").Stderr, "holds one run")
	contains(t, "the error", r.Expect(2, "report", ids[0], "--follow").Stderr, "--format tensorboard")
}
