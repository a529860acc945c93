package spec

import (
	"bytes"
	"encoding/json"
	"fmt"

	"go.yaml.in/yaml/v4"
)

// parseJSON reads valid JSON into YAML's nodes. The YAML parser would take most of it, but not
// surrogate pairs, which is how Python's json module writes an emoji, nor every use of tabs.
func parseJSON(text []byte) *yaml.Node {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	open := []*yaml.Node{{}}
	at, offset := position{line: 1, column: 1}, 0
	for {
		start := len(text) - len(bytes.TrimLeft(text[decoder.InputOffset():], " \t\n,:"))
		for _, r := range string(text[offset:start]) {
			at = at.after(r)
		}
		offset = start
		token, err := decoder.Token()
		if err != nil {
			return open[0].Content[0]
		}
		if token == json.Delim('}') || token == json.Delim(']') {
			open = open[:len(open)-1]
			continue
		}
		y := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Style: yaml.DoubleQuotedStyle, Line: at.line, Column: at.column}
		parent := open[len(open)-1]
		parent.Content = append(parent.Content, y)
		switch token {
		case json.Delim('{'):
			y.Kind, open = yaml.MappingNode, append(open, y)
		case json.Delim('['):
			y.Kind, open = yaml.SequenceNode, append(open, y)
		case nil:
			y.Tag, y.Value = "!!null", "null"
		default:
			y.Value = fmt.Sprint(token)
		}
	}
}
