package batch

import (
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/testing/rig"
)

func TestStagesFollowEachOtherUnattended(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig.Rig) {
		r.Configure(rig.SlowPolls)
		id := r.Submit(`
command: echo $FEDSUB_GROUP $FEDSUB_WORLD_SIZE $KIND >>order
env: {KIND: shared}
groups:
  last: {after: [left, right], env: {KIND: own}}
  left: {after: [first], count: 2, command: ./gate right && echo left >>order}
  right: {after: [first], command: echo right >>order; touch right}
  first: {count: 2, setup: 'if [ $FEDSUB_RANK = 1 ]; then ./gate go; fi'}`)
		s := r.Await(id, "one worker to finish", func(s *view.Status) bool { return s.Workers[4].State == record.Finished })
		rig.Mentions(t, s.Workers[0].Reason, "after left and right")
		r.Write("go", "")
		unattended(r, id, record.Finished)
		rig.Equal(t, "the order", "first 2 shared\nfirst 2 shared\nright\nleft\nleft\nlast 1 own\n", r.Read("order"))
	})
}

func TestRetriesKeepTheState(t *testing.T) {
	r := rig.Local(t)
	const spec = `command: echo $FEDSUB_ATTEMPT >>"$FEDSUB_STATE/tries"; cp "$FEDSUB_STATE/tries" .; test $FEDSUB_ATTEMPT = 3`
	rig.Equal(t, "by default", []string{"main.0 finished: failed failed done"}, outcomes(r.Wait(0, r.Submit(spec))))
	rig.Equal(t, "the state", "1\n2\n3\n", r.Read("tries"))
	rig.Equal(t, "with one retry", []string{"main.0 errored: failed failed"}, outcomes(r.Wait(3, r.Submit(spec, "--set", "retries=1"))))
}

// oneFails has work.1 fail once its siblings run. They end when the file go exists.
const oneFails = `
retries: 0
groups:
  work:
    count: 3
    command: |
      echo $FEDSUB_RANK >>started; touch up.$FEDSUB_RANK
      if [ $FEDSUB_RANK = 0 ]; then exit; fi
      if [ $FEDSUB_RANK = 1 ]; then ./gate fail; test -e mended; else ./gate go; fi
  next: {after: [work], command: echo next >>started}`

func failOne(r *rig.Rig, flags ...string) string {
	id := r.Submit(oneFails, flags...)
	r.AwaitFile("up.1", "up.2")
	r.Await(id, "work.0 to finish", func(s *view.Status) bool { return s.Workers[0].State == record.Finished })
	r.Write("fail", "")
	return id
}

func TestFailureStopsTheRunAndResumeDoesTheRest(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig.Rig) {
		id := failOne(r)
		rig.Mentions(t, unattended(r, id, record.Errored).Reason, "work.1", "code 1")
		rig.Equal(t, "the workers", []string{"work.0 finished: done", "work.1 errored: failed", "work.2 aborted: stopped", "next.0 aborted:"}, outcomes(r.Wait(3, id)))

		r.Write("mended", "")
		r.Write("go", "")
		rig.Equal(t, "what resume prints", id+"\n", r.Expect(0, "resume", id).Stdout)
		unattended(r, id, record.Finished)
		rig.Equal(t, "what ran", []string{"0", "1", "1", "2", "2", "next"}, lines(r, "started"))
		r.Expect(2, "resume", id)
	})
}

func TestOnFailureContinue(t *testing.T) {
	r := rig.Local(t)
	id := failOne(r, "--set", "on_failure=continue")
	r.Await(id, "work.1 to fail", func(s *view.Status) bool { return s.Workers[1].State == record.Errored })
	r.Expect(5, "wait", id, "--timeout", "1s")
	r.Write("go", "")
	unattended(r, id, record.Errored)
	rig.Equal(t, "the workers", []string{"work.0 finished: done", "work.1 errored: failed", "work.2 finished: done", "next.0 aborted:"}, outcomes(r.Wait(3, id)))
}

func TestSweep(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig.Rig) {
		ids := strings.Split(r.Submit(`
sweep: {LR: [0.10, 1e-2], SEED: [1, 2]}
retries: 0
command: echo $LR $SEED >>points; test $LR.$SEED != 1e-2.2`), "\n")
		rig.Equal(t, "the number of runs", 4, len(ids))
		r.Expect(3, append([]string{"wait", "--timeout", "4m"}, ids...)...)
		rig.Equal(t, "the points", []string{"0.10 1", "0.10 2", "1e-2 1", "1e-2 2"}, lines(r, "points"))
		r.Expect(0, append([]string{"wait"}, ids[:3]...)...)
	})
}
