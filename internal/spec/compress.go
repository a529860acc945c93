package spec

// The values of federate.compress.
const (
	CompressNone     = "none"
	CompressLossless = "lossless"
	CompressInt8     = "int8"
	CompressInt4     = "int4"
)

// Compresses reports that models and updates travel to other machines as differences.
func (f *Federate) Compresses() bool {
	return f != nil && f.Compress != "" && f.Compress != CompressNone
}

// QuantizedBits returns the bits of each value of such a difference, or 0 if it is exact.
func (f *Federate) QuantizedBits() int {
	if f == nil {
		return 0
	}
	return map[string]int{CompressInt8: 8, CompressInt4: 4}[f.Compress]
}

// WireBytes estimates what a model or an update takes on a link, once the machine has an earlier model.
// size is the model's bytes, and values its number of values, or 0 to take them for float32.
// It errs on the high side: how much less an exact difference takes depends on the training.
func (f *Federate) WireBytes(size, values int64) int64 {
	const scaleBits, valuesPerScale = 32, 256
	if values == 0 {
		values = size / 4
	}
	switch bits := int64(f.QuantizedBits()); {
	case bits > 0:
		return min(size, values*bits/8+values/valuesPerScale*scaleBits/8)
	case f.Compresses():
		return size - size/5
	}
	return size
}
