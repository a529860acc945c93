package record

import (
	"math/rand/v2"
	"reflect"
	"testing"
	"time"
)

func arrayOf(elements int) *State {
	s := &State{}
	for i := range elements {
		job := &Job{Array: 1, Element: i, Slot: true, Parts: []Part{{Group: "main", Ranks: []int{2 * i, 2*i + 1}}}}
		s.Add(job, time.Unix(1, 0))
		job.Accept(job.OwnID("9"), job.Created)
	}
	return s
}

func TestQueuedElementsAreStoredAsOne(t *testing.T) {
	if stored := len(arrayOf(1000).Folded().Jobs); stored != 1 {
		t.Errorf("%d jobs are stored", stored)
	}
}

func TestFoldingLosesNothing(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	changes := []func(*State, *Job){
		func(s *State, j *Job) { s.Drop(j.N) },
		func(_ *State, j *Job) { j.Start(time.Unix(2, 0)) },
		func(_ *State, j *Job) { j.Halt(time.Unix(2, 0), "stop") },
		func(_ *State, j *Job) { j.Parts[0].Ranks = j.Parts[0].Ranks[:1] },
		func(_ *State, j *Job) { j.ID = "" },
	}
	for range 300 {
		s := arrayOf(12)
		for range random.IntN(8) {
			changes[random.IntN(len(changes))](s, s.Jobs[random.IntN(len(s.Jobs))])
		}
		before := s.Clone()
		stored := s.Folded().Clone()
		stored.Unfold()
		if !reflect.DeepEqual(stored, before) || !reflect.DeepEqual(s, before) {
			t.Fatal("folding changed the jobs")
		}
	}
}
