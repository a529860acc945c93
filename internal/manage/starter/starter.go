// Package starter makes the first files of a project: from a template that is filled in for this
// cluster, or from a batch script that the user has. It reads and writes nothing itself.
package starter

import (
	"bytes"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"text/template"
	"time"

	"github.com/fedsub/fedsub/templates"
)

// The kinds of project.
const (
	PyTorch = "pytorch"
	Batch   = "batch"
	Hybrid  = "hybrid"
	// HuggingFace is a LoRA fine-tune with transformers' Trainer.
	HuggingFace = "huggingface"
	// Library is fedsub.py alone, for a script that the user has.
	Library = "library"
)

// SpecName is the name of the spec among a project's files.
const SpecName = "job.yaml"

// Site is what is known of the cluster. The zero value is a machine without Slurm.
type Site struct {
	Slurm      bool
	Partitions []Partition
	GPUTypes   []string
}

// Partition is one that the user can submit to.
type Partition struct {
	Name    string
	Default bool
	MaxTime time.Duration // zero: no limit
	GPUs    bool          // it has nodes with GPUs; if no partition says so, Site.GPUTypes decides
}

// File is one file of a project.
type File struct {
	Name string
	Data []byte
}

// Files returns a commented spec and, after it, the training script that it runs and the library
// that lets that run by hand. Runs take the name if it is a legal one, and else the kind's.
func Files(kind, name string, site Site) ([]File, error) {
	library := File{"fedsub.py", templates.Python()}
	v := templateData{Site: site, Kind: kind, Federated: kind != Batch, Burst: kind == Hybrid, Time: 30 * time.Minute}
	var stem string
	switch kind {
	case PyTorch, Hybrid:
		stem, v.Memory = "federated", "4G"
	case HuggingFace:
		stem, v.Memory = "huggingface", "4G"
	case Library:
		return []File{library}, nil
	case Batch:
		stem, v.Memory = "batch", "1G"
	default:
		return nil, fmt.Errorf("unknown kind of project %q; use %s, %s, %s, %s or %s", kind, HuggingFace, PyTorch, Batch, Hybrid, Library)
	}
	v.choosePartition()

	specs, err := template.New("").
		Funcs(template.FuncMap{"scalar": scalar, "list": list, "span": span}).
		ParseFS(templates.Starters(), "starter/*.tmpl")
	if err != nil {
		return nil, fmt.Errorf("read the starter specs: %w", err)
	}
	var spec bytes.Buffer
	if err := specs.ExecuteTemplate(&spec, stem+".yaml.tmpl", v); err != nil {
		return nil, fmt.Errorf("fill in the %s spec: %w", kind, err)
	}
	script, err := fs.ReadFile(templates.Starters(), "starter/"+stem+".py")
	if err != nil {
		return nil, fmt.Errorf("read the %s script: %w", kind, err)
	}
	files := []File{{SpecName, spec.Bytes()}, {"train.py", script}}
	if specAllows("name", name) {
		files[0].Data = nameLine.ReplaceAllLiteral(files[0].Data, []byte("name: "+scalar(name)))
	}
	if v.Federated {
		files = append(files, library)
	}
	return files, nil
}

var nameLine = regexp.MustCompile(`(?m)^name: .*$`)

// templateData is what the templates see.
type templateData struct {
	Site
	Kind             string
	Federated, Burst bool
	Memory           string
	GPU              bool
	Partition        string
	Time             time.Duration
}

// choosePartition takes the default one, unless the script can use a GPU and only another has any.
func (v *templateData) choosePartition() {
	chosen := slices.IndexFunc(v.Partitions, func(p Partition) bool { return p.Default })
	withGPUs := slices.IndexFunc(v.Partitions, func(p Partition) bool { return p.GPUs })
	v.GPU = v.Federated && v.Slurm && (withGPUs >= 0 || len(v.GPUTypes) > 0)
	defaultHasGPUs := chosen >= 0 && v.Partitions[chosen].GPUs
	if v.GPU && withGPUs >= 0 && !defaultHasGPUs {
		chosen = withGPUs
	}
	if len(v.Partitions) == 0 {
		return
	}
	p := v.Partitions[max(chosen, 0)]
	v.Partition = p.Name
	if p.MaxTime > 0 {
		v.Time = min(v.Time, p.MaxTime)
	}
}

var plainWord = regexp.MustCompile(`^[A-Za-z0-9][\w.-]*$`)

// scalar writes a site's word as YAML on one line, so that it is safe in a comment too.
func scalar(text string) string {
	if plainWord.MatchString(text) && !strings.EqualFold(text, "null") {
		return text
	}
	return strconv.Quote(text)
}

func list(texts []string) string {
	words := make([]string, len(texts))
	for i, text := range texts {
		words[i] = scalar(text)
	}
	return strings.Join(words, ", ")
}

// span writes a duration as people do: 2d, 1h30m.
func span(d time.Duration) string {
	var out strings.Builder
	for i, unit := range []time.Duration{24 * time.Hour, time.Hour, time.Minute, time.Second} {
		if d >= unit {
			fmt.Fprintf(&out, "%d%c", d/unit, "dhms"[i])
			d %= unit
		}
	}
	return out.String()
}
