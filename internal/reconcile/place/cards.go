package place

import (
	"cmp"
	"slices"
)

// share is a part of one GPU, in millionths. Whole numbers keep three thirds from adding up to more than one.
type share int

const wholeCard share = 1_000_000

// shareOf is how much so many workers take of each of their cards, if each asks for that many GPUs.
func shareOf(gpus float64, workers int) share {
	return share(min(gpus, 1)*float64(wholeCard)) * share(workers)
}

// pickCards is the rule for sharing cards, on this machine and on hosts alike. It returns up to count
// cards that each have room for the share. The fullest come first, to leave whole ones free.
func pickCards[Card comparable](cards []Card, used map[Card]share, each share, count int) []Card {
	withRoom := slices.DeleteFunc(slices.Clone(cards), func(card Card) bool { return used[card]+each > wholeCard })
	slices.SortStableFunc(withRoom, func(a, b Card) int { return cmp.Compare(used[b], used[a]) })
	return withRoom[:min(count, len(withRoom))]
}
