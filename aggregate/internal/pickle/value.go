// Package pickle reads Python pickles as inert data, and writes the few forms that a state_dict
// needs. Nothing is imported or called: a call in a pickle is only recorded.
//
// A value is nil, a bool, an int64, a Long, a float64, a string, a Tuple, a *List, a *Dict, a Global,
// a *Call, a Persistent or an Opaque. Values may be shared and may hold themselves.
package pickle

// Long is an integer of 9 to 255 bytes, such as a seed, in little-endian two's complement.
type Long string

// Tuple is a Python tuple.
type Tuple []any

// List is a Python list.
type List struct{ Items []any }

// Item is one entry of a Dict.
type Item struct{ Key, Value any }

// Dict is a dict or an OrderedDict. Its keys are as the pickle gave them, repeats included.
type Dict struct {
	Items []Item
	State any // an OrderedDict's attributes
}

// Get returns the value under a string key, or nil.
func (d *Dict) Get(key string) any {
	for _, item := range d.Items {
		if k, ok := item.Key.(string); ok && k == key {
			return item.Value
		}
	}
	return nil
}

// Global names a class or a function.
type Global struct{ Module, Name string }

func (g Global) String() string { return g.Module + "." + g.Name }

// Call is the object that Python would get by calling Func. What is done to it later is dropped.
type Call struct {
	Func Global
	Args Tuple
}

// Persistent refers to something that is stored outside the pickle.
type Persistent struct{ ID any }

// Opaque stands for a value that is not kept. It holds the name of its Python type.
type Opaque string

var orderedDict = Global{"collections", "OrderedDict"}
