package rounds

import (
	"math"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/fedsub/fedsub/aggregate/weights"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/toy"
)

// spoiled submits two workers, which run the shell lines in spoil after they have trained in round 2.
func spoiled(r *rig.Rig, spoil string, flags ...string) string {
	r.Write("spoil", spoil)
	return r.Submit(`
count: 2
retries: 0
command: toy && if [ $FEDSUB_ROUND = 2 ]; then . ./spoil; fi
federate: {rounds: 2}`, flags...)
}

func TestBadUpdateNeverReachesTheModel(t *testing.T) {
	t.Parallel()
	const file = "output.safetensors"
	replace := func(name string) string { return `cp ` + name + `.safetensors "$FEDSUB_OUTPUT"` }
	result := func(text string) string { return `echo '` + text + `' >"$FEDSUB_RESULT"` }
	for name, c := range map[string]struct {
		spoil string
		want  []string
	}{
		"NaN":                {replace("nan"), []string{file, `"w"`, "NaN"}},
		"infinity":           {replace("inf"), []string{file, `"w"`, "infinity"}},
		"wrong name":         {replace("renamed"), []string{file, `"w"`}},
		"extra tensor":       {replace("extra"), []string{file, `"other"`}},
		"wrong shape":        {replace("square"), []string{file, `"w"`, "shape"}},
		"cut off":            {`head -c $(($(wc -c <"$FEDSUB_OUTPUT") - 4)) "$FEDSUB_OUTPUT" >cut.safetensors; ` + replace("cut"), []string{file}},
		"empty":              {`: >"$FEDSUB_OUTPUT"`, []string{file}},
		"no weights":         {`echo "Traceback (most recent call last)" >"$FEDSUB_OUTPUT"`, []string{file}},
		"missing":            {`rm "$FEDSUB_OUTPUT"`, []string{"FEDSUB_OUTPUT"}},
		"an empty folder":    {`rm "$FEDSUB_OUTPUT"; mkdir "$FEDSUB_OUTPUT"`, []string{file, "holds no weights"}},
		"negative samples":   {result(`{"samples": -5}`), []string{"result.json", "samples", "-5"}},
		"fractional samples": {result(`{"samples": 2.5}`), []string{"result.json", "samples", "2.5"}},
		"samples in words":   {result(`{"samples": "many"}`), []string{"result.json", "samples", "many"}},
		"NaN samples":        {result(`{"samples": NaN}`), []string{"result.json", "samples", "NaN"}},
		"absurd samples":     {result(`{"samples": 1e30}`), []string{"result.json", "samples", "1e30"}},
		"result is no JSON":  {result(`samples=5`), []string{"result.json", "JSON"}},
		"result is a folder": {`rm "$FEDSUB_RESULT"; mkdir "$FEDSUB_RESULT"`, []string{"FEDSUB_RESULT"}},
		"result is a pipe":   {`rm "$FEDSUB_RESULT"; mkfifo "$FEDSUB_RESULT"`, []string{"FEDSUB_RESULT"}},
		"failure afterwards": {"exit 7", []string{"code 7"}},
	} {
		t.Run(name, func(t *testing.T) {
			r := rig.Local(t)
			other, square := tensor(), tensor()
			other.Name, square.Shape = "other", []int{2, toy.Size / 2}
			for name, arrays := range map[string][]weights.Array{
				"nan": {tensor(1, math.NaN())}, "inf": {tensor(math.Inf(-1))}, "renamed": {other}, "extra": {tensor(), other}, "square": {square},
			} {
				save(r, name+".safetensors", arrays...)
			}
			id := spoiled(r, "if [ $FEDSUB_RANK = 1 ]; then "+c.spoil+"; fi", "--set", "federate.quorum=1")
			s := r.Await(id, "the end", rig.Ended)
			rig.Equal(t, "the run and its workers", []record.Phase{record.Finished, record.Finished, record.Errored}, []record.Phase{s.State, s.Workers[0].State, s.Workers[1].State})
			rig.Mentions(t, s.Workers[1].Reason, append(c.want, "round 2")...)
			r.CheckModel(s, [][]int{{0, 1}, {0}})
		})
	}
}

func TestSpoiltModelIsTrainedAgain(t *testing.T) {
	r := rig.Local(t)
	save(r, "other.safetensors", tensor(1000))
	// A script that saves over the file that it loaded, as many do.
	id := spoiled(r, `[ $FEDSUB_RANK = 0 ] || ! mkdir once || cat other.safetensors >"$FEDSUB_PARAMS"; true`, "--set", "federate.rounds=3")
	r.CheckModel(r.Wait(0, id), toy.Everyone(2, 3))
}

func TestSampleCounts(t *testing.T) {
	t.Parallel()
	const none, zero = `rm "$FEDSUB_RESULT"`, `echo '{"samples": 0}' >"$FEDSUB_RESULT"`
	t.Run("none weighs all the same", func(t *testing.T) {
		r := rig.Local(t)
		s := r.Wait(0, spoiled(r, none))
		want := toy.Expect([]int{0, 1})
		for i := range want {
			want[i] = want[i]/2 + 1.5*float64(2+i)
		}
		rig.Equal(t, "the model", want, values(t, s.Model), cmpopts.EquateApprox(1e-6, 0))
	})
	t.Run("zero has reported and takes no part", func(t *testing.T) {
		r := rig.Local(t)
		s := r.Wait(0, spoiled(r, `if [ $FEDSUB_RANK = 1 ]; then rm "$FEDSUB_OUTPUT"; `+zero+"; fi"))
		r.CheckModel(s, [][]int{{0, 1}, {0}})
		rig.Equal(t, "its attempts", "done", causes(s.Workers[1]))
	})
	t.Run("a metric that is NaN is dropped", func(t *testing.T) {
		r := rig.Local(t)
		s := r.Wait(0, spoiled(r, `echo "{\"samples\": $((FEDSUB_RANK+1)).0, \"metrics\": {\"loss\": NaN, \"auc\": 0.5}}" >"$FEDSUB_RESULT"`))
		r.CheckModel(s, toy.Everyone(2, 2))
		rig.Equal(t, "the metrics", map[string]float64{"auc": 0.5}, s.Metrics)
	})
	for name, spoil := range map[string]string{"sum to zero": zero, "client 1 did not": "[ $FEDSUB_RANK = 0 ] || " + none} {
		t.Run(name, func(t *testing.T) {
			r := rig.Local(t)
			id := spoiled(r, spoil)
			s := r.Wait(3, id)
			rig.Mentions(t, s.Reason, "round 2", name)
			r.CheckModel(s, toy.Everyone(2, 1))

			r.Write("spoil", "true")
			r.Expect(0, "resume", id, "--wait")
			r.CheckModel(r.Status(id), toy.Everyone(2, 2))
		})
	}
}

// Root may write to any file, so this needs another account.
func TestModelsAreReadOnly(t *testing.T) {
	r, _ := rig.Alone(t)
	save(r, "other.safetensors", tensor(1000))
	// The script saves over the model that it loads: not at first, and then every time.
	id := r.Submit(`
retries: 0
command: toy && if [ $FEDSUB_ROUND = 3 ] || [ -e spoil ]; then touch spoil; cat other.safetensors >"$FEDSUB_PARAMS"; fi
federate: {rounds: 4}`)
	s := r.Await(id, "the end", rig.Ended)
	if s.Round < 2 {
		t.Fatalf("committed rounds were lost: %s", s.Reason)
	}
	r.CheckModel(s, toy.Everyone(1, s.Round))
}

func TestCommandMayMoveItsModel(t *testing.T) {
	r := rig.Local(t)
	id := r.Submit(`
command: if [ $FEDSUB_ROUND = 2 ]; then mv $FEDSUB_PARAMS $FEDSUB_OUTPUT; else toy && rm -f $FEDSUB_PARAMS; fi
federate: {rounds: 2}`)
	r.CheckModel(r.Wait(0, id), toy.Everyone(1, 1))
}

func TestMisspeltResultIsPointedOut(t *testing.T) {
	r := rig.Local(t)
	id := r.Submit(`
count: 2
command: |
  toy; echo '{"sample": 3}' >$FEDSUB_RESULT
federate: {rounds: 3}`)
	r.Wait(0, id)
	rig.Equal(t, "the warnings", 1, strings.Count(r.Expect(0, "events", id).Stdout, `the key "sample"`))
}
