package aggregate

import (
	"encoding/json"
	"math"
	"math/big"
)

// exactSums are sums of float64 values that are not negative. Nothing is rounded, so the order of
// adding does not matter, and the terms need not be kept.
type exactSums []big.Float

// exactBits spans every float64, with room for carries.
const exactBits = 2200

func (s *exactSums) grow(n int) {
	if *s != nil || n == 0 {
		return
	}
	*s = make(exactSums, n)
	for i := range *s {
		(*s)[i].SetPrec(exactBits)
	}
}

// add takes NaN, which only an overflow gives, for infinity.
func (s *exactSums) add(terms []float64) {
	s.grow(len(terms))
	var exact big.Float
	for i, term := range terms {
		if math.IsNaN(term) {
			term = math.Inf(1)
		}
		(*s)[i].Add(&(*s)[i], exact.SetFloat64(term))
	}
}

func (s *exactSums) addSums(terms exactSums) {
	s.grow(len(terms))
	for i := range terms {
		(*s)[i].Add(&(*s)[i], &terms[i])
	}
}

func (s exactSums) rounded() []float64 {
	values := make([]float64, len(s))
	for i := range s {
		values[i], _ = s[i].Float64()
	}
	return values
}

// MarshalJSON keeps every bit, which a big.Float's own text would not.
func (s exactSums) MarshalJSON() (text []byte, err error) {
	encoded := make([][]byte, len(s))
	for i := range s {
		encoded[i], err = s[i].GobEncode()
		if err != nil {
			return nil, err
		}
	}
	return json.Marshal(encoded)
}

// UnmarshalJSON implements json.Unmarshaler.
func (s *exactSums) UnmarshalJSON(text []byte) error {
	var encoded [][]byte
	if err := json.Unmarshal(text, &encoded); err != nil {
		return err
	}
	*s = make(exactSums, len(encoded))
	for i := range encoded {
		if err := (*s)[i].GobDecode(encoded[i]); err != nil {
			return err
		}
	}
	return nil
}
