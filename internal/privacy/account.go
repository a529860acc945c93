// Package privacy is the arithmetic of differential privacy for each client: who is drawn, and what
// the rounds so far have cost. It is pure. Package aggregate adds the noise.
package privacy

import (
	"math"
	"slices"
	"sort"
)

// Mechanism is one round: each client is drawn independently with the chance Fraction, and the sum
// gets Gaussian noise of Noise times the most that one client can add.
type Mechanism struct {
	Fraction float64 `json:"fraction"`
	Noise    float64 `json:"noise"`
}

// Spending is a number of rounds of one mechanism.
type Spending struct {
	Mechanism
	Rounds int `json:"rounds"`
}

// Account lists the rounds whose models have been published. It is never changed in place.
type Account []Spending

// With returns the account after more rounds.
func (a Account) With(m Mechanism, rounds int) Account {
	if rounds <= 0 {
		return a
	}
	next := slices.Clone(a)
	i := slices.IndexFunc(next, func(s Spending) bool { return s.Mechanism == m })
	if i < 0 {
		return append(next, Spending{m, rounds})
	}
	next[i].Rounds += rounds
	return next
}

// Rounds counts the rounds of all mechanisms.
func (a Account) Rounds() (rounds int) {
	for _, spending := range a {
		rounds += spending.Rounds
	}
	return rounds
}

// Epsilon returns an ε for which all the rounds together are (ε, delta)-private.
func (a Account) Epsilon(delta float64) float64 {
	if len(a) == 0 {
		return 0
	}
	least := math.Inf(1)
	for _, order := range orders {
		var divergence float64
		for _, spending := range a {
			divergence += float64(spending.Rounds) * spending.divergence(order)
		}
		least = min(least, toEpsilon(divergence, order, delta))
	}
	return max(least, 0)
}

// Affordable returns how many of the wanted rounds keep ε at most maxEpsilon. Zero is no limit.
func (a Account) Affordable(m Mechanism, wanted int, delta, maxEpsilon float64) int {
	if maxEpsilon == 0 {
		return wanted
	}
	return sort.Search(wanted, func(rounds int) bool { return a.With(m, rounds+1).Epsilon(delta) > maxEpsilon })
}
