package demo

import (
	"bytes"
	"compress/gzip"
	_ "embed"
	"encoding/csv"
	"strconv"
	"sync"
)

const (
	pixels   = 64
	classes  = 10
	maxPixel = 16
)

// digitsFile holds 1,797 handwritten digits, each 64 pixels and then the label. It is the test set
// of "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak (UCI Machine Learning
// Repository, 1998), as scikit-learn ships it.
//
//go:embed digits.csv.gz
var digitsFile []byte

type digit struct {
	image [pixels]float64 // from -1 to 1
	label int
}

// loadDigits returns digits that callers share and must not change.
var loadDigits = sync.OnceValues(parseDigits)

type dataset struct{ training, heldOut []digit }

// parseDigits holds out every fifth digit.
func parseDigits() (data dataset, err error) {
	text, err := gzip.NewReader(bytes.NewReader(digitsFile))
	if err != nil {
		return data, err
	}
	rows, err := csv.NewReader(text).ReadAll()
	if err != nil {
		return data, err
	}
	for i, row := range rows {
		var d digit
		for column, field := range row {
			value, err := strconv.Atoi(field)
			if err != nil {
				return data, err
			}
			if column == pixels {
				d.label = value
			} else {
				d.image[column] = 2*float64(value)/maxPixel - 1
			}
		}
		if i%5 == 0 {
			data.heldOut = append(data.heldOut, d)
		} else {
			data.training = append(data.training, d)
		}
	}
	return data, nil
}

// shardLabels gives each shard five digits, and each digit two shards.
var shardLabels = [...][5]int{{0, 1, 2, 3, 4}, {5, 6, 7, 8, 9}, {0, 2, 4, 6, 8}, {1, 3, 5, 7, 9}}

// shard returns one shard's digits. The two shards that know a label take its examples in turn,
// so that no example is in both.
func shard(training []digit, index int) (own []digit) {
	var holders [classes][]int
	for holder, labels := range shardLabels {
		for _, label := range labels {
			holders[label] = append(holders[label], holder)
		}
	}
	var dealt [classes]int
	for _, d := range training {
		if holders[d.label][dealt[d.label]%2] == index {
			own = append(own, d)
		}
		dealt[d.label]++
	}
	return own
}
