package spec

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"unicode"

	"github.com/fedsub/fedsub/internal/spec/batchscript"
)

// Options are what a spec is read with.
type Options struct {
	Defaults Defaults // lie under the spec
	Set      []string // "dotted.key=YAML value"; they lie over it, the last on top
	SetText  []string // "dotted.key=text"; they lie over Set
	Flags    []Flag   // lie over the spec, and under Set
}

// Flag is a command-line flag, such as --memory, that stands for a key.
type Flag struct{ Name, Key, Value string }

// Load reads a spec file, YAML or JSON. It returns one Spec for each combination of the sweep,
// with the last variable changing fastest. Every error is an *Error.
func Load(path string, opts Options) ([]Spec, error) {
	data, err := readFile(path)
	if err != nil {
		var ps problems
		ps.add(position{source: &source{name: path}}, "", "cannot read the spec: %v; fedsub init writes one to start from", cause(err))
		return nil, ps.err()
	}
	return Parse(path, data, filepath.Dir(path), opts)
}

// Read is Load for a stream, as if it were the file name in the current folder.
func Read(name string, in io.Reader, opts Options) ([]Spec, error) {
	data, err := io.ReadAll(io.LimitReader(in, maxFileBytes+1))
	if err != nil {
		return nil, fmt.Errorf("read the spec: %w", err)
	}
	return Parse(name, data, ".", opts)
}

// Parse is Load for a spec in memory, as if it were the file name in the folder dir.
func Parse(name string, data []byte, dir string, opts Options) ([]Spec, error) {
	var ps problems
	tree := ps.parse(&source{name: name}, data)
	if tree == nil {
		return nil, ps.err()
	}
	if tree.kind != mapNode {
		advice := `write keys with values, such as "command: python train.py"`
		if oddSpace.MatchString(tree.text) {
			advice = oddSpaceAdvice
		} else if strings.HasPrefix(string(data), "#!") {
			advice = "name a batch script under script, as in script: job.sbatch"
		}
		ps.add(tree.at, "", "not a spec: it holds %s; %s", tree.describe(), advice)
		return nil, ps.err()
	}
	return ps.specs(tree, name, dir, opts)
}

// FromCommand makes the spec of a program and its arguments, run in dir with no shell.
func FromCommand(argv []string, dir string, opts Options) ([]Spec, error) {
	return fromWords("command", argv, dir, opts)
}

// FromScript makes the spec of a batch script and its arguments, submitted from dir.
func FromScript(argv []string, dir string, opts Options) ([]Spec, error) {
	return fromWords("script", argv, dir, opts)
}

// fromWords makes a spec whose only key has a list from the command line.
func fromWords(key string, words []string, dir string, opts Options) ([]Spec, error) {
	at := position{source: &source{name: "command line"}}
	list, program := &node{kind: listNode, at: at, keyAt: at}, ""
	for _, word := range words {
		list.items = append(list.items, newText(at, word))
	}
	if len(words) > 0 {
		program = words[0]
	}
	tree := newMap(at)
	tree.put(key, list)
	return new(problems).specs(tree, program, dir, opts)
}

// IsScript reports whether the file at path is a batch script and not a spec. A spec may start with
// #! too, but then it has the keys of one.
func IsScript(path string) bool {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return false // a pipe can be read only once
	}
	text, err := readFile(path)
	if err != nil || !bytes.HasPrefix(text, []byte("#!")) {
		return false
	}
	if filepath.Ext(path) == ".py" {
		return len(batchscript.Read(text)) > 0
	}
	var ignored problems
	tree := ignored.parse(&source{name: path}, text)
	hasWork := tree != nil && tree.kind == mapNode && (tree.get("command") != nil || tree.get("groups") != nil || tree.get("script") != nil)
	return !hasWork
}

func (ps *problems) specs(tree *node, file, dir string, opts Options) ([]Spec, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		ps.add(tree.at, "", "cannot find the spec's folder: %v", err)
		return nil, ps.err()
	}
	for _, flag := range opts.Flags {
		ps.set(tree, flag.Name, flag.Key+"="+strconv.Quote(flag.Value))
	}
	for _, assignment := range opts.Set {
		ps.set(tree, "", assignment)
	}
	for _, assignment := range opts.SetText {
		ps.setText(tree, assignment)
	}
	checked := func(tree *node) cursor {
		return ps.cursor(opts.Defaults.under(ps.check(tree, specShape, "")), specShape)
	}
	// The sweep is read first, since the rest may be whole only with its values.
	swept := checked(newMap(tree.at).with("sweep", tree.get("sweep"))).at("sweep")
	tree = tree.with("sweep", nil)
	values := 0
	runs := sweep(swept, func(keys []assignment) Spec {
		if len(keys) == 0 {
			return resolve(checked(tree), stem(file), dir)
		}
		values += tree.size()
		if values > maxSweptValues {
			swept.fail("its runs have more values than the limit of %d; split it over several submissions", maxSweptValues)
			return Spec{}
		}
		return resolve(checked(ps.withKeys(tree, keys)), stem(file), dir)
	})
	if err := ps.err(); err != nil {
		return nil, err
	}
	return runs, nil
}

// stem makes a legal run name of a file's name.
func stem(path string) string {
	base := filepath.Base(path)
	name := strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return -1
		}
		return r
	}, strings.TrimSuffix(base, filepath.Ext(base)))
	name = strings.Trim(name, " /")
	if name == "" {
		return "run"
	}
	return fmt.Sprintf("%.*s", maxNameLength, name)
}
