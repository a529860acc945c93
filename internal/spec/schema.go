package spec

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"unicode"
)

// object is a piece of JSON Schema.
type object = map[string]any

// Schema returns a JSON Schema of specs, for editors. It knows each key's form; only the reader
// knows which values go together.
func Schema() []byte {
	schema := specShape.jsonSchema()
	schema["$schema"] = "http://json-schema.org/draft-07/schema#"
	schema["title"] = "fedsub spec"
	schema["type"] = "object"
	schema["patternProperties"] = object{`^(x-|\$schema$)`: true}
	schema["anyOf"] = []object{{"required": []string{"command"}}, {"required": []string{"groups"}}}
	data, err := json.MarshalIndent(schema, "", "  ")
	if err != nil {
		panic(err) // the key table holds only what JSON can
	}
	return append(data, '\n')
}

// jsonSchema describes every form of a value. JSON Schema applies each keyword only to the type
// that it is for, so the forms can share one object.
func (s *shape) jsonSchema() object {
	schema, types := object{}, []string{"null"}
	scalar := s
	switch {
	case s.short != "":
		scalar = s.child(s.short).shape
	case s.item != nil && s.read == nil:
		scalar = s.item
	}
	maps.Copy(schema, scalar.schema)
	if own, ok := schema["type"].([]string); ok {
		types = append(types, own...)
	}
	if choices, ok := schema["enum"].([]string); ok {
		delete(schema, "enum")
		schema["if"], schema["then"] = object{"type": "string"}, object{"enum": choices}
		types = append(types, "string")
	}
	for _, list := range []*shape{s, scalar} {
		if list.item != nil {
			types = append(types, "array")
			schema["items"], schema["maxItems"] = list.item.jsonSchema(), list.most
		}
	}
	if s.keys != nil {
		properties := object{}
		for _, k := range s.keys {
			properties[k.name] = k.jsonSchema()
		}
		types = append(types, "object")
		schema["properties"], schema["additionalProperties"] = properties, false
	}
	if s.entry != nil {
		types = append(types, "object")
		schema["propertyNames"] = object{"pattern": s.name.schema["pattern"]}
		schema["additionalProperties"], schema["maxProperties"] = s.entry.jsonSchema(), s.most
	}
	if s.dottedEntry != nil {
		schema["patternProperties"] = object{`\.`: true}
	}
	schema["type"] = slices.Compact(slices.Sorted(slices.Values(types)))
	return schema
}

func (k key) jsonSchema() object {
	schema := k.shape.jsonSchema()
	schema["description"] = k.doc
	if json.Valid([]byte(k.def)) {
		schema["default"] = json.RawMessage(k.def)
	} else if k.def != "" {
		schema["default"] = k.def
	}
	return schema
}

// anyCase makes a pattern of words match in either case; JSON Schema's patterns have no flags.
func anyCase(pattern string) string {
	var out strings.Builder
	for _, r := range pattern {
		if unicode.IsLetter(r) {
			out.WriteString("[" + string(unicode.ToUpper(r)) + string(r) + "]")
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}
