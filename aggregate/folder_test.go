package aggregate

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fedsub/fedsub/aggregate/weights"
)

const (
	indexName   = "model.safetensors.index.json"
	firstShard  = "model-00001-of-00002.safetensors"
	secondShard = "model-00002-of-00002.safetensors"
)

func put(t testing.TB, dir, name, text string) {
	t.Helper()
	path := filepath.Join(dir, name)
	ok(t, os.MkdirAll(filepath.Dir(path), 0o777))
	ok(t, os.WriteFile(path, []byte(text), 0o666))
}

// saveFolder does as save_pretrained, with so many arrays in each shard. Without cuts there is one file and no index.
func saveFolder(t testing.TB, config string, arrays []weights.Array, cuts ...int) string {
	t.Helper()
	dir, shardOf := t.TempDir(), map[string]string{}
	put(t, dir, "config.json", config)
	if len(cuts) == 0 {
		ok(t, weights.Write(filepath.Join(dir, "model.safetensors"), weights.Safetensors, arrays))
		return dir
	}
	for i, n := range cuts {
		name := fmt.Sprintf("model-%05d-of-%05d.safetensors", i+1, len(cuts))
		ok(t, weights.Write(filepath.Join(dir, name), weights.Safetensors, arrays[:n]))
		for _, a := range arrays[:n] {
			shardOf[a.Name] = name
		}
		arrays = arrays[n:]
	}
	put(t, dir, indexName, string(must(json.Marshal(map[string]any{"weight_map": shardOf}))))
	return dir
}

func abc(x float64) []weights.Array {
	return []weights.Array{vector("a", weights.F32, x), vector("b", weights.BF16, 2*x), vector("c", weights.F32, 3*x)}
}

func wantFiles(t testing.TB, d weights.Digest, names ...string) {
	t.Helper()
	var got []string
	for _, file := range d.Files {
		got = append(got, file.Name)
	}
	if diff := cmp.Diff(slices.Sorted(slices.Values(names)), got); diff != "" {
		t.Fatalf("-want +got:\n%s", diff)
	}
}

func TestAFolderKeepsTheFirstModelsShardsAndFiles(t *testing.T) {
	first := saveFolder(t, "first", abc(0), 2, 1)
	for _, name := range []string{"tokenizer/vocab.txt", ".git/HEAD", "checkpoint-5/config.json", "optimizer.pt", "training_args.bin"} {
		put(t, first, name, name)
	}
	for name, update := range map[string]string{
		"the same shards":      saveFolder(t, "update", abc(1), 2, 1),
		"another cut":          saveFolder(t, "update", abc(1), 1, 2),
		"more shards":          saveFolder(t, "update", abc(1), 1, 1, 1),
		"a folder of one file": saveFolder(t, "update", abc(1)),
		"one file":             saveAs(t, weights.Torch, abc(1)...),
	} {
		t.Run(name, func(t *testing.T) {
			checked := Input{Path: update, Weight: 1, Digest: new(must(Check(t.Context(), update, first)))}
			for _, r := range []Request{
				{Inputs: []Input{checked, withDigest(save(t, abc(3)...), 1)}, Base: first, BaseDigest: new(must(Check(t.Context(), first, ""))), Sync: true},
				{Inputs: []Input{withDigest(first, 1), checked, withDigest(save(t, abc(5)...), 1)}},
			} {
				r, result := run(t, r)
				if result.Format != weights.Folder {
					t.Errorf("the format is %q", result.Format)
				}
				wantFiles(t, result.Digest, "config.json", "tokenizer/vocab.txt", indexName, firstShard, secondShard)
				want(t, load(t, filepath.Join(r.Output, firstShard)), values{"a": {2}, "b": {4}}, 0)
				want(t, load(t, filepath.Join(r.Output, secondShard)), values{"c": {6}}, 0)
				for _, name := range []string{"config.json", "tokenizer/vocab.txt", indexName} {
					if got := must(os.ReadFile(filepath.Join(r.Output, name))); !slices.Equal(got, must(os.ReadFile(filepath.Join(first, name)))) {
						t.Errorf("%s is %q", name, got)
					}
				}
			}
		})
	}
}

func TestLargeShardsAverageAsOneFileDoes(t *testing.T) {
	model := func(seed uint64) []weights.Array {
		return []weights.Array{random(seed, "a", weights.F32, 1_100_000), random(seed, "b", weights.BF16, 7), random(seed, "c", weights.F32, 1_200_001)}
	}
	x, y, strategy := model(1), model(2), must(DefaultStrategy(diLoCo))
	strategy.Clip = 100
	whole := average(t, Request{Base: save(t, x...), Inputs: equally(save(t, y...)), Strategy: strategy})
	base := withDigest(saveFolder(t, "", x, 2, 1), 1)
	sharded := average(t, Request{Base: base.Path, BaseDigest: base.Digest, Inputs: []Input{withDigest(saveFolder(t, "", y, 1, 2), 1)}, Strategy: strategy})
	for name := range whole {
		if !slices.Equal(sharded[name], whole[name]) {
			t.Errorf("%s differs", name)
		}
	}
}

func TestFoldersAndFilesConvert(t *testing.T) {
	for _, format := range formats {
		r, _ := run(t, Request{Inputs: equally(saveFolder(t, "", abc(1), 2, 1)), Format: format})
		r, result := run(t, Request{Inputs: equally(r.Output), Format: weights.Folder})
		wantFiles(t, result.Digest, "model."+string(format))
		want(t, load(t, r.Output), values{"a": {1}, "b": {2}, "c": {3}}, 0)
	}
}

func TestAPipelinesPartsStayApart(t *testing.T) {
	pipeline := func(x float64) string {
		dir := t.TempDir()
		ok(t, os.Rename(saveFolder(t, "", abc(x), 2, 1), filepath.Join(dir, "unet")))
		ok(t, os.Rename(saveFolder(t, "", abc(10*x)), filepath.Join(dir, "vae")))
		return dir
	}
	r, _ := run(t, Request{Inputs: equally(pipeline(1), pipeline(3))})
	want(t, load(t, filepath.Join(r.Output, "unet")), values{"a": {2}, "b": {4}, "c": {6}}, 0)
	want(t, load(t, filepath.Join(r.Output, "vae")), values{"a": {20}, "b": {40}, "c": {60}}, 0)
}

func TestBadFoldersAreRefusedAndLeaveNothing(t *testing.T) {
	base, lacking := saveFolder(t, "", abc(0), 2, 1), saveFolder(t, "", abc(1), 2, 1)
	ok(t, os.Remove(filepath.Join(lacking, secondShard)))
	for _, c := range []struct{ update, tensor, words string }{
		{saveFolder(t, "", append(abc(1)[:2], vector("c", weights.F32, math.NaN())), 2, 1), "c", "NaN"},
		{saveFolder(t, "", abc(1)[:2], 1, 1), "c", "missing"},
		{lacking, "", secondShard},
		{t.TempDir(), "", "save_pretrained"},
	} {
		wantFault(t, refuse(t, Request{Base: base, Inputs: equally(base, c.update)}), 1, c.tensor, c.words)
		_, err := Check(t.Context(), c.update, base)
		wantFault(t, err, 0, c.tensor, c.words)
	}
}

func TestAFailedCopyLeavesNoFolder(t *testing.T) {
	model := saveFolder(t, "", abc(1), 2, 1)
	put(t, model, "tokenizer/large/vocab.txt", string(make([]byte, 2<<20)))
	limit(t, syscall.RLIMIT_FSIZE, 1<<20)
	if err := refuse(t, Request{Inputs: equally(model)}); !errors.Is(err, syscall.EFBIG) {
		t.Errorf("got %v", err)
	}
}

func TestAFoldersDigestFindsAnyChange(t *testing.T) {
	flip := func(name string) func(dir string) {
		return func(dir string) {
			path := filepath.Join(dir, name)
			flipBit(t, path, must(os.Stat(path)).Size()-2)
		}
	}
	for name, c := range map[string]struct {
		change  func(dir string)
		weights bool // only these count in an update
	}{
		"first shard":    {flip(firstShard), true},
		"second shard":   {flip(secondShard), true},
		"index":          {flip(indexName), true},
		"other weights":  {func(dir string) { ok(t, os.Rename(save(t, abc(2)...), filepath.Join(dir, "model.safetensors"))) }, true},
		"changed config": {flip("config.json"), false},
		"removed config": {func(dir string) { ok(t, os.Remove(filepath.Join(dir, "config.json"))) }, false},
		"added file":     {func(dir string) { put(t, dir, "vocab.txt", "new") }, false},
	} {
		t.Run(name, func(t *testing.T) {
			good, dir := saveFolder(t, "config", abc(1), 2, 1), saveFolder(t, "config", abc(1), 2, 1)
			digest := must(Check(t.Context(), dir, good))
			if !digest.Equal(must(weights.Sum(dir))) {
				t.Fatal("Check and Sum disagree")
			}
			c.change(dir)
			if digest.Equal(must(weights.Sum(dir))) {
				t.Error("the digest is the same")
			}
			wantFault(t, refuse(t, Request{Base: dir, BaseDigest: &digest, Inputs: equally(good)}), baseIndex, "", ErrDigest.Error())
			if r := (Request{Base: good, Inputs: []Input{{Path: dir, Weight: 1, Digest: &digest}}}); c.weights {
				wantFault(t, refuse(t, r), 0, "", ErrDigest.Error())
			} else {
				run(t, r)
			}
		})
	}
}

func TestAnInputFolderIsNeverOverwritten(t *testing.T) {
	base := saveFolder(t, "base", abc(0), 2, 1)
	for _, update := range []string{base, saveFolder(t, "update", abc(1), 1, 1, 1), saveFolder(t, "update", abc(1))} {
		before := must(weights.Sum(update))
		if _, err := Run(t.Context(), Request{Base: base, Inputs: equally(update), Output: update}); err == nil {
			t.Error("the step succeeded")
		}
		if !before.Equal(must(weights.Sum(update))) {
			t.Error("the input changed")
		}
	}
}
