package spec

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v4"

	"github.com/fedsub/fedsub/aggregate"
)

func manual(t *testing.T, page string) string {
	data, err := os.ReadFile("../../docs/" + page)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func examples(t *testing.T, page string) []string {
	var texts []string
	for _, match := range regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(manual(t, page), -1) {
		texts = append(texts, match[1])
	}
	if len(texts) == 0 {
		t.Fatalf("%s has no example", page)
	}
	return texts
}

// asJSON gives YAML's values the types that an editor would validate.
func asJSON(value any) any {
	switch value := value.(type) {
	case map[any]any:
		fields := map[string]any{}
		for name, field := range value {
			fields[fmt.Sprint(name)] = asJSON(field)
		}
		return fields
	case map[string]any:
		for name, field := range value {
			value[name] = asJSON(field)
		}
	}
	return value
}

func TestSchemaAgreesWithTheReader(t *testing.T) {
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(Schema()))
	if err != nil {
		t.Fatal(err)
	}
	compiler := jsonschema.NewCompiler()
	if err := compiler.AddResource("spec.json", document); err != nil {
		t.Fatal(err)
	}
	schema, err := compiler.Compile("spec.json")
	if err != nil {
		t.Fatal(err)
	}
	validate := func(text string) error {
		var value any
		if err := yaml.Unmarshal([]byte(text), &value); err != nil {
			t.Fatal(err)
		}
		data, err := json.Marshal(asJSON(value))
		if err == nil {
			value, err = jsonschema.UnmarshalJSON(bytes.NewReader(data))
		}
		if err != nil {
			t.Fatal(err)
		}
		return schema.Validate(value)
	}
	every, err := os.ReadFile("testdata/every-key.yaml")
	if err != nil {
		t.Fatal(err)
	}
	dir := project(t)
	for _, text := range append(examples(t, "spec.md"), string(every),
		`{$schema: s, x-a: 1, command: x, count: "4", time: 90, sync: data, container: a.sif, sweep: {A: 1}, queue_timeout: never}`,
		"{command: x, federate: {rounds: 1, strategy: median, evaluate: [e], init: {command: i, format: pt}}, burst: {to: hosts}}",
	) {
		if _, err := Parse("job.yaml", []byte(text), dir, Options{}); err != nil {
			t.Errorf("the reader refuses\n%s\n%v", text, err)
		}
		if err := validate(text); err != nil {
			t.Errorf("the schema refuses\n%s\n%v", text, err)
		}
	}
	for text := range malformed {
		// To other YAML readers 0x10 is simply 16.
		if validate("command: x\n"+text) == nil && text != "count: 0x10" {
			t.Errorf("the schema accepts %q", text)
		}
	}
	if validate("count: 2") == nil {
		t.Error("the schema accepts a spec without a command")
	}
}

// rows flattens a key table. A section that stands in two places is listed at the first.
func rows(s *shape, path string, seen map[*shape]bool, into map[string]key) map[string]key {
	if s.item != nil {
		s = s.item
	}
	if !seen[s] {
		seen[s] = true
		for _, k := range s.keys {
			into[join(path, k.name)] = k
			rows(k.shape, join(path, k.name), seen, into)
		}
	}
	return into
}

// documented returns the defaults in a page's tables of keys.
func documented(t *testing.T, page string) map[string]string {
	defaults := map[string]string{}
	for _, table := range regexp.MustCompile(`(?m)^\| Key \| Default .*\n.*\n((?:\|.*\n)+)`).FindAllStringSubmatch(manual(t, page), -1) {
		for row := range strings.Lines(table[1]) {
			cells := strings.Split(row, "|")
			defaults[strings.Trim(cells[1], " `")] = strings.TrimSpace(cells[2])
		}
	}
	return defaults
}

func TestManualHasEveryKeyAndDefault(t *testing.T) {
	for page, keys := range map[string]map[string]key{
		"spec.md":          rows(specShape, "", map[*shape]bool{}, map[string]key{}),
		"configuration.md": rows(configShape, "", map[*shape]bool{specShape: true}, map[string]key{}),
	} {
		defaults := documented(t, page)
		for path, k := range keys {
			stated, found := defaults[path]
			if !found || k.def != "" && stated != "`"+k.def+"`" || k.doc == "" {
				t.Errorf("%s: %s: found %v with the default %q, want %q and a description", page, path, found, stated, k.def)
			}
			if k.def != "" {
				if _, err := k.shape.read(k.def); err != nil {
					t.Errorf("the default of %s: %v", path, err)
				}
			}
			delete(defaults, path)
		}
		for path := range defaults {
			t.Errorf("%s has %s, which is no key", page, path)
		}
	}
}

func TestManualHasTheConfigurationsDefaults(t *testing.T) {
	for path, stated := range documented(t, "configuration.md") {
		if !strings.HasPrefix(stated, "`") || strings.HasPrefix(path, "hosts.") {
			continue
		}
		got, _, err := readConfig(t, strings.Replace(path, ".", ":\n  ", 1)+": "+strings.Trim(stated, "`"))
		if err != nil {
			t.Fatal(err)
		}
		same(t, got, DefaultConfig())
	}
	for _, text := range examples(t, "configuration.md") {
		if _, _, err := readConfig(t, text); err != nil {
			t.Error(err)
		}
	}
}

func TestManualHasTheStrategies(t *testing.T) {
	for _, name := range aggregate.Strategies() {
		s := one(t, ".", "command: x\nfederate: {rounds: 1, clients: 5, strategy: "+name+"}", Options{}).Federate.Strategy
		var used []string
		for _, p := range strategyParameters(&s) {
			if *p.value != 0 {
				used = append(used, fmt.Sprint(p.name, " ", *p.value))
			}
		}
		if name == krum {
			used = append(used, fmt.Sprint("faulty ", s.Faulty), fmt.Sprint("select ", s.Select))
		}
		if row := plainSpaces(fmt.Sprintf("| `%s` | %s |", name, strings.Join(used, ", "))); !strings.Contains(manual(t, "spec.md"), row) {
			t.Errorf("spec.md lacks the row %s", row)
		}
	}
}
