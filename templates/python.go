package templates

import (
	"embed"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
)

//go:embed fedsub/*.py
var pythonSource embed.FS

// pythonParts are the modules of the package in the folder "fedsub". Each follows those that it imports.
var pythonParts = []string{
	"messages", "arrays", "names", "models", "safetensors_file", "checkpoint", "files", "pretrained", "part",
	"packing", "client_state", "exchange", "by_hand", "result", "agent", "pace", "schedule", "trainers", "task", "strategy",
	"flower_client", "program", "runs",
}

// Python returns fedsub.py, the module that keeps a Python worker resident between rounds.
func Python() []byte { return []byte(assemblePython()) }

var (
	pythonDocstring = regexp.MustCompile(`(?s)\A"""(.*?)"""\n`)
	// A part imports the standard library, and other parts by relative names.
	pythonImport = regexp.MustCompile(`(?m)^(?:import (\S+)|from (\S+) import (\([^)]*\)|.*))\n`)
)

// assemblePython joins the package into one file: its docstring, every part's imports of the
// standard library, its __all__, and then each part under its docstring as a heading.
var assemblePython = sync.OnceValue(func() string {
	imports := pythonImports{}
	docstring, exports := imports.split("__init__")
	var parts strings.Builder
	for _, name := range pythonParts {
		heading, code := imports.split(name)
		parts.WriteString("\n\n# " + heading + "\n\n\n" + code + "\n")
	}
	return `"""` + docstring + `"""` + "\n\n" + imports.String() + "\n" + exports + "\n" + parts.String()
})

// pythonImports has the names that are taken from each module, or "" for the module itself.
type pythonImports map[string][]string

// split returns a module's docstring and its code, and notes the imports between them.
func (imports pythonImports) split(name string) (docstring, code string) {
	data, err := pythonSource.ReadFile("fedsub/" + name + ".py")
	if err != nil {
		panic(err) // pythonParts names a file that is not embedded
	}
	source := string(data)
	for _, match := range pythonImport.FindAllStringSubmatch(source, -1) {
		module := match[1] + match[2]
		if !strings.HasPrefix(module, ".") {
			imports[module] = append(imports[module], strings.Split(match[3], ", ")...)
		}
	}
	head := pythonDocstring.FindStringSubmatch(source)
	code = pythonImport.ReplaceAllString(source[len(head[0]):], "")
	return head[1], strings.TrimSpace(code)
}

func (imports pythonImports) String() string {
	var future, whole, named string
	for _, module := range slices.Sorted(maps.Keys(imports)) {
		names := slices.Compact(slices.Sorted(slices.Values(imports[module])))
		if names[0] == "" {
			whole += "import " + module + "\n"
			names = names[1:]
		}
		line := "from " + module + " import " + strings.Join(names, ", ") + "\n"
		if module == "__future__" {
			future = line + "\n"
		} else if len(names) > 0 {
			named += line
		}
	}
	return future + whole + named
}
