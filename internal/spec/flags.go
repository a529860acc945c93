package spec

import "time"

// These read a flag's value in the forms, and within the limits, of a spec.

// ParseDuration reads a duration, which may be zero.
func ParseDuration(text string) (time.Duration, error) { return parseDuration(plainSpaces(text)) }

// ParseDollars reads an amount of US dollars.
func ParseDollars(text string) (float64, error) { return readAs[float64](dollars, text) }

// ParseRounds reads a number of rounds.
func ParseRounds(text string) (int64, error) { return readAs[int64](whole(1, maxRounds), text) }

func readAs[T any](s *shape, text string) (T, error) {
	value, err := s.read(text)
	typed, _ := value.(T)
	return typed, err
}
