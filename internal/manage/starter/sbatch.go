package starter

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v4"
	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/spec/batchscript"
)

// scriptSpec is the spec that runs a batch script unchanged.
type scriptSpec struct {
	Name   string `yaml:"name,omitempty"`
	Script string `yaml:"script"`
}

// FromSbatch writes the spec for a batch script. name is the script's path as seen from the spec's
// folder. If the script cannot be converted exactly, the spec runs it unchanged, and a note says why.
func FromSbatch(name string, script []byte) (text []byte, notes []string, err error) {
	plain := plainText(script)
	if !slices.ContainsFunc(strings.Split(plain, "\n"), isCommand) {
		return nil, nil, fmt.Errorf("%s: the script has no command; give the file that you pass to sbatch", name)
	}
	converted, obstacle := convert(plain)
	if obstacle == nil {
		converted.Name = runName(name, plain)
		text, err = render("Converted from "+name+". Paths start from this file's folder.", converted)
		return text, nil, err
	}
	if err := batchscript.Check(script); err != nil {
		return nil, nil, fmt.Errorf("%s: %w", name, err)
	}
	note := oneLine(fmt.Sprintf("%s runs unchanged, so keep it; a conversion would not be exact, since %v", name, obstacle))
	text, err = render(note+".", scriptSpec{Name: runName(name, plain), Script: name})
	return text, []string{note}, err
}

// plainText removes what editors on Windows add, and gives the text a first line if it lacks one.
func plainText(script []byte) string {
	decoded, _, err := transform.Bytes(textunicode.BOMOverride(transform.Nop), script)
	if err != nil {
		decoded = script
	}
	text := strings.ReplaceAll(string(decoded), "\r\n", "\n")
	if !strings.HasPrefix(text, "#!") {
		return "#!/bin/bash\n" + text
	}
	return text
}

func isCommand(line string) bool {
	line = strings.TrimSpace(line)
	return line != "" && line[0] != '#'
}

// runName is the job's name, or else the file's, if a run may have it.
func runName(path, script string) string {
	jobName, _ := batchscript.Read([]byte(script)).Find(batchscript.JobName)
	for _, name := range []string{jobName, strings.TrimSuffix(filepath.Base(path), filepath.Ext(path))} {
		if specAllows("name", name) {
			return name
		}
	}
	return ""
}

// specAllows asks the spec's own reader about one value.
func specAllows(key, value string) bool {
	_, err := spec.FromCommand([]string{"true"}, "/", spec.Options{Set: []string{"resources.gpus=1", key + "=" + value}})
	return err == nil && strings.TrimSpace(value) != ""
}

func render(comment string, keys any) ([]byte, error) {
	text, err := yaml.Dump(keys, yaml.WithV4Defaults(), yaml.WithLineWidth(-1))
	if err != nil {
		return nil, fmt.Errorf("write the spec: %w", err)
	}
	return append([]byte("# "+oneLine(comment)+"\n"), text...), nil
}

func oneLine(text string) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, text)
}
