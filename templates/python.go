package templates

import _ "embed"

//go:embed fedsub.py
var python string

// Python returns fedsub.py, the module that keeps a Python worker resident between rounds.
func Python() []byte { return []byte(python) }
