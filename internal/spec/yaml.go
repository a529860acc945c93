package spec

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"
)

// parse reads a YAML or JSON file into a tree. An empty file is an empty map; nil means that the
// problems say why there is no tree.
func (ps *problems) parse(src *source, data []byte) *node {
	text, ok := ps.decode(src, data)
	if !ok {
		return nil
	}
	root, ok := ps.parseDocument(src, text)
	if !ok {
		return nil
	}
	if root == nil || isNull(root) {
		return newMap(position{src, 1, 1})
	}
	b := builder{problems: ps, src: src}
	tree := b.build(root, 0)
	if b.stopped {
		return nil
	}
	return tree
}

func (ps *problems) parseDocument(src *source, text []byte) (root *yaml.Node, ok bool) {
	if json.Valid(text) {
		return parseJSON(text), true
	}
	return ps.parseYAML(src, text)
}

// parseYAML returns the one document that is not empty, or nil if there is none.
func (ps *problems) parseYAML(src *source, text []byte) (root *yaml.Node, ok bool) {
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	for {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return root, true
		case err != nil:
			ps.addSyntax(src, string(text), err)
			return nil, false
		case len(document.Content) == 0 || isNull(document.Content[0]):
		case root != nil:
			ps.add(position{src, document.Line, 1}, "", "a second YAML document starts here; keep one to a file")
			return nil, false
		default:
			root = document.Content[0]
		}
	}
}

func isNull(y *yaml.Node) bool { return y.Kind == yaml.ScalarNode && y.ShortTag() == "!!null" }

// oddSpace finds what only looks like a space, as in text copied from a web page.
var oddSpace = regexp.MustCompile(`[\x{a0}\x{2000}-\x{200b}\x{202f}\x{3000}]`)

const oddSpaceAdvice = "there is a no-break or other special space; use plain spaces"

// syntaxHints turn the line that the parser stopped on into advice. The first match counts.
var syntaxHints = []struct {
	line   *regexp.Regexp
	advice string
}{
	{regexp.MustCompile(`^ *\t`), "indent with spaces, not tabs"},
	{oddSpace, oddSpaceAdvice},
	{regexp.MustCompile("^ *(```|~~~)"), "remove the lines of Markdown's code fence"},
	{regexp.MustCompile(`^\s*#(!|SBATCH)`), "this looks like a batch script; convert it with fedsub init --from FILE"},
	{regexp.MustCompile(`^\s*(//|/\*)`), "comments start with #"},
	{regexp.MustCompile(`[“”‘’]`), `use straight quotes (" or '), not typographic ones`},
	{regexp.MustCompile(`^\s*[\w.-]+\s*=`), `write "key: value", not "key = value"`},
	{regexp.MustCompile(`^\s*[\w.-]+:[^\s]`), "put a space after the colon"},
	{regexp.MustCompile(`"[^"]*\\[^"\\/bfnrtu]`), "put text with a backslash in single quotes"},
	{regexp.MustCompile(`[\[{].*(\$\{|\w\[)`), "inside [...] or {...}, put a value with brackets or braces in quotes"},
	{regexp.MustCompile(`^\s*[\w.-]+:\s+([^\[{].*:(\s|$)|["'].*["']\s*[^\s#]|\[.*\]\s*[^\s#]|[*&!%@` + "`" + `])`),
		`put the whole value in single quotes, or on lines of its own after "|"`},
}

func (ps *problems) addSyntax(src *source, text string, err error) {
	at, message, advice := position{source: src}, err.Error(), "check the indentation, quotes and brackets"
	if load, ok := errors.AsType[*yaml.LoadError](err); ok {
		at, message = position{src, load.Mark.Line, load.Mark.Column}, load.Message
		if load.ContextMsg != "" && load.ContextMark.Line != at.line {
			message += " " + load.ContextMsg + " from " + position{src, load.ContextMark.Line, 0}.String()
		}
		if hint := syntaxHint(text, at.line, load.ContextMark.Line, at.line-1, 1); hint != "" {
			advice = hint
		}
	}
	ps.add(at, "", "not valid YAML or JSON: %s; %s", message, advice)
}

func syntaxHint(text string, numbers ...int) string {
	lines := strings.Split(text, "\n")
	for _, number := range numbers {
		for _, hint := range syntaxHints {
			if number >= 1 && number <= len(lines) && hint.line.MatchString(lines[number-1]) {
				return hint.advice
			}
		}
	}
	return ""
}

// builder turns YAML's nodes into ours, expanding aliases and merge keys within the limits.
type builder struct {
	*problems
	src           *source
	flag          bool // lines and columns mean nothing to the user
	values, bytes int
	stopped       bool
}

var standardTags = []string{"!!str", "!!int", "!!float", "!!bool", "!!null", "!!seq", "!!map", "!!merge"}

func (b *builder) build(y *yaml.Node, depth int) *node {
	at := position{b.src, y.Line, y.Column}
	if b.flag {
		at = position{source: b.src}
	}
	b.values++
	b.bytes += len(y.Value)
	switch {
	case b.stopped:
	case depth > maxDepth:
		b.add(at, "", "nested deeper than the limit of %d levels, or an alias contains itself", maxDepth)
		b.stopped = true
	case b.values > maxValues || b.bytes > maxTextBytes:
		b.add(at, "", "more than the limit of %d values or %d MiB of text, counting what aliases repeat", maxValues, maxTextBytes>>20)
		b.stopped = true
	}
	n := newText(at, y.Value)
	if b.stopped {
		return n
	}
	unknownTag := y.Style&yaml.TaggedStyle != 0 && !slices.Contains(standardTags, y.ShortTag())
	if unknownTag || y.Tag == "!" {
		b.add(at, "", "YAML reads %s as a tag; put a value that starts with ! in quotes", quote(y.Tag))
		n.bad = true
	}
	switch y.Kind {
	case yaml.AliasNode:
		return b.build(y.Alias, depth+1)
	case yaml.SequenceNode:
		n.kind = listNode
		for _, item := range y.Content {
			n.items = append(n.items, b.build(item, depth+1))
		}
	case yaml.MappingNode:
		n.kind, n.fields = mapNode, map[string]*node{}
		b.fill(n, y.Content, depth+1)
	default:
		n.null, n.plain = isNull(y), y.Style == 0
	}
	return n
}

// lacksColon reports a key whose empty value starts where the key ends.
func lacksColon(key, value *yaml.Node) bool {
	empty := value.Kind == yaml.ScalarNode && value.Value == ""
	adjoins := value.Line == key.Line && value.Column == key.Column+utf8.RuneCountInString(key.Value)
	return empty && adjoins && !strings.ContainsAny(key.Value, ": ")
}

func (b *builder) fill(n *node, pairs []*yaml.Node, depth int) {
	var merged []*node
	for pair := range slices.Chunk(pairs, 2) {
		key, value := b.build(pair[0], depth), b.build(pair[1], depth)
		value.keyAt, value.stray = key.at, len(n.keys) > 0 && lacksColon(pair[0], pair[1])
		switch first := n.get(key.text); {
		case b.stopped:
			return
		case key.kind != scalarNode:
			b.add(key.at, "", "a key must be a word, not %s; put a value that starts with { in quotes", key.describe())
		case key.text == "<<" && pair[0].ShortTag() == "!!merge" && value.kind == listNode:
			merged = append(merged, value.items...)
		case key.text == "<<" && pair[0].ShortTag() == "!!merge":
			merged = append(merged, value)
		case first != nil:
			b.add(key.at, clip(key.text), "given twice, first at %s; keep one", first.keyAt)
		default:
			n.put(key.text, value)
		}
	}
	for _, from := range merged {
		if from.kind != mapNode {
			b.add(from.at, "<<", "want an alias of keys with values, got %s", from.describe())
		}
		for _, key := range from.keys {
			if n.get(key) == nil {
				n.put(key, from.fields[key])
			}
		}
	}
}
