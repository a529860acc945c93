package rounds

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/toy"
)

func TestExportWritesOrdinaryFilesAndOverwritesNothing(t *testing.T) {
	r := rig.Local(t)
	s := r.Wait(0, r.Submit(`{count: 2, command: toy, federate: {rounds: 7, keep: {every: 2, best: 1, metric: loss}}}`))
	rig.Equal(t, "the models kept", []string{"1", "2", "4", "6", "7"}, modelsOnDisk(t, s))
	for _, name := range []string{"a.safetensors", "a.pt", "new/a.npz"} {
		r.Expect(0, "export", s.ID, name)
		rig.Equal(t, name, values(t, s.Model), values(t, r.Path(name)))
		info, err := os.Stat(r.Path(name))
		rig.Must(t, err)
		rig.Equal(t, "its owner's rights", os.FileMode(0o600), info.Mode()&0o700)
	}
	rig.Mentions(t, r.Expect(1, "export", s.ID, "a.pt", "--best").Stderr, "--force")
	rig.Equal(t, "the file that was there", values(t, s.Model), values(t, r.Path("a.pt")))
	r.Expect(0, "export", s.ID, "a.pt", "--best", "--force")
	rig.Equal(t, "the best model", values(t, s.BestModel), values(t, r.Path("a.pt")))

	r.Expect(0, "gc", s.ID)
	r.Expect(0, "export", s.ID, "four.pt", "--round", "4")
	s.Model = r.Path("four.pt")
	r.CheckModel(s, toy.Everyone(2, 4))
	rig.Mentions(t, r.Expect(2, "export", s.ID, "three.pt", "--round", "3").Stderr, "1, 2, 4, 6, 7")
}

func TestTheOutputIsThereBeforeTheNextGroupStarts(t *testing.T) {
	r := rig.Local(t)
	const spec = `
groups:
  train: {count: 2, command: 'echo $FEDSUB_ROUNDS >total; toy'}
  use: {after: [train], command: 'cp "$FEDSUB_MODEL" lent.safetensors && cp out/model.pt seen.pt'}
federate: {group: train, rounds: 2, output: out/model.pt}`
	s := r.Wait(0, r.Submit(spec))
	rig.Equal(t, "FEDSUB_ROUNDS", "2\n", r.Read("total"))
	rig.Equal(t, "the output in the status", r.Path("out/model.pt"), s.Output)
	for _, name := range []string{"lent.safetensors", "seen.pt"} {
		rig.Equal(t, name, values(t, s.Model), values(t, r.Path(name)))
	}
	rig.Mentions(t, r.Expect(2, "submit", r.Write("again.yaml", spec)).Stderr, "exists already")
}

func TestAnOutputThatAppearedIsLeftAlone(t *testing.T) {
	r := rig.Local(t)
	s := r.Wait(3, r.Submit(`{command: 'echo mine >model.pt; toy', federate: {rounds: 1, output: model.pt}}`))
	rig.Mentions(t, s.Reason, "left alone", "fedsub export")
	rig.Equal(t, "the file", "mine\n", r.Read("model.pt"))
}

// folderWorker trains a folder's model, and leaves a config of its own beside it.
const folderWorker = `
count: 2
command: |
  mkdir "$FEDSUB_OUTPUT" && echo changed | tee "$FEDSUB_OUTPUT"/{config.json,training_args.bin,optimizer.pt} &&
    grep -q first "$FEDSUB_PARAMS/config.json" &&
    FEDSUB_PARAMS=$FEDSUB_PARAMS/model.safetensors FEDSUB_OUTPUT=$FEDSUB_OUTPUT/model.safetensors toy
`

func TestAFolderGoesInAndComesOut(t *testing.T) {
	r := rig.Local(t)
	rig.Must(t, os.Mkdir(r.Path("base"), 0o755))
	r.Write("base/config.json", "first\n")
	save(r, "base/model.safetensors", tensor())
	s := r.Wait(0, r.Submit(folderWorker+`federate: {rounds: 3, init: base, output: tuned}`))
	rig.Equal(t, "the config", "first\n", r.Read("tuned/config.json"))
	s.Model = r.Path("tuned/model.safetensors")
	r.CheckModel(s, toy.Everyone(2, 3))
}

func TestRecoverKeepsAFolderAFolder(t *testing.T) {
	r := rig.Local(t)
	const first = `mkdir "$FEDSUB_OUTPUT" && echo first >"$FEDSUB_OUTPUT/config.json" && cp zero.safetensors "$FEDSUB_OUTPUT/model.safetensors"`
	save(r, "zero.safetensors", tensor())
	old := r.Wait(0, r.Submit(folderWorker+`federate: {rounds: 1, init: {command: '`+first+`'}}`))
	r.Expect(0, "recover", old.ID, "--rounds", "2")
	s := r.Wait(0, old.Name)
	rig.Equal(t, "whether the run is a new one", true, s.ID != old.ID)
	rig.Equal(t, "the config", "first\n", r.Read(filepath.Join(s.Model, "config.json")))
}

func TestARunThatLearnsNothingSaysSo(t *testing.T) {
	r := rig.Local(t)
	save(r, "first.safetensors", tensor(1, 2))
	s := r.Wait(0, r.Submit(`{count: 2, command: 'cp "$FEDSUB_PARAMS" "$FEDSUB_OUTPUT"', federate: {rounds: 2, init: first.safetensors}}`))
	for _, command := range []string{"status", "wait", "events"} {
		result := r.Expect(0, command, s.ID)
		rig.Mentions(t, result.Stdout+result.Stderr, "unchanged")
	}
}

func TestAMetricThatTurnsNaNIsShownAsNaN(t *testing.T) {
	r := rig.Local(t)
	s := r.Wait(0, r.Submit(`
command: |
  toy; loss=NaN; [ $FEDSUB_ROUND = 2 ] || loss=0.5
  echo "{\"metrics\": {\"loss\": $loss, \"never\": NaN, \"size\": 3}}" >"$FEDSUB_RESULT"
federate: {rounds: 2}`))
	rig.Equal(t, "the finite metrics", map[string]float64{"size": 3}, s.Metrics)
	rig.Equal(t, "the others", []string{"loss", "never"}, s.NaN)
	rig.Mentions(t, r.Expect(0, "status", s.ID).Stdout, "loss=NaN")
	rig.Mentions(t, r.Expect(0, "report", s.ID, "--format", "csv", "-o", "-").Stdout, "NaN")
	r.Expect(0, "report", s.ID, "--format", "html", "--output", "report.html")
	rig.Equal(t, "the figures that the page gives as NaN", 2, strings.Count(r.Read("report.html"), "<b>NaN</b>"))
}
