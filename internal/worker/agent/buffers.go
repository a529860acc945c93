package agent

// BuffersIn returns the tensors that the text of a $FEDSUB_RESULT names as buffers. One that cannot be
// read names none.
func BuffersIn(data []byte) []string {
	r, _ := parseResult(data)
	return r.buffers
}
