package listing

import (
	"testing"
	"time"
)

func queriesInAnHour(awaited func(now time.Time) time.Time) (queries int) {
	var l Listing
	start := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	for now := start; now.Sub(start) < time.Hour; now = now.Add(100 * time.Millisecond) {
		if l.Book(now, time.Minute, awaited(now)) {
			queries++
		}
	}
	return queries
}

func TestQueriesAreBoundedHoweverOftenTicksAsk(t *testing.T) {
	if n := queriesInAnHour(func(time.Time) time.Time { return time.Time{} }); n != 60 {
		t.Errorf("%d regular queries", n)
	}
	one := time.Date(2030, 1, 1, 0, 30, 30, 0, time.UTC)
	if n := queriesInAnHour(func(time.Time) time.Time { return one }); n <= 60 || n > 60+ExtraQueries {
		t.Errorf("%d queries with one end that never shows", n)
	}
	if n := queriesInAnHour(func(now time.Time) time.Time { return now.Add(-400 * time.Millisecond) }); n > 61*ExtraQueries+1 {
		t.Errorf("%d queries with jobs ending all the time", n)
	}
}
