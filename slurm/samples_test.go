package slurm

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

var versions = []string{"22.05.8", "25.11.7"}

func sample(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("testdata", name+".txt"))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func equal[T any](t *testing.T, what string, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func describeJobs(jobs []Job) (lines []string) {
	for _, j := range jobs {
		line := fmt.Sprintf("%s %s %d:%d %s %s %s %s", j.ID, j.State, j.ExitCode, j.Signal, j.Nodes, j.Reason, j.Name, j.KilledStep)
		success := j.State == Completed && j.ExitCode == 0 && j.Signal == 0 && j.KilledStep == ""
		for word, applies := range map[string]bool{" (success)": success, " (stuck)": j.Stuck(), " (ended)": j.State.Ended() && !success} {
			if applies {
				line += word
			}
		}
		lines = append(lines, strings.Join(strings.Fields(line), " "))
	}
	return lines
}

func TestJobsOfOtherSites(t *testing.T) {
	for _, c := range []struct {
		file, columns, cluster string
		want                   []string
	}{
		{"squeue-purged-id", "JobID State", "", nil},
		{"squeue-cluster-header", "JobID State", "alpha,beta", []string{"7301;alpha RUNNING 0:0", "7301;beta PENDING 0:0"}},
		{"squeue-pending-reasons", "JobID State Reason", "", []string{
			"8101 PENDING 0:0 Priority", "8102 PENDING 0:0 PartitionTimeLimit (stuck)",
			"8103 PENDING 0:0 ReqNodeNotAvail, UnavailableNodes:node[018,021-023]", "8104 PENDING 0:0 BeginTime"}},
		{"squeue-gpus-not-in-gres", "JobID State gres tres", "", []string{"8210 RUNNING 0:0"}},
		{"sacct-cancelled-by", "JobID State ExitCode Start End NodeList", "", []string{"9001 CANCELLED 0:0 node07 (ended)", "9002 CANCELLED 0:0 (ended)"}},
		{"sacct-step-killed", "JobID State ExitCode", "", []string{"9110 COMPLETED 0:0 step 0 ended CANCELLED with signal 10 (ended)"}},
		{"sacct-requeued", "JobID State Elapsed", "", []string{"9220 COMPLETED 0:0 (success)"}},
		{"sacct-array-and-parts", "JobID State ExitCode", "", []string{
			"9330_0 TIMEOUT 0:0 (ended)", "9330_1 OUT_OF_MEMORY 0:125 (ended)", "9330_2 RUNNING 0:0", "9330_[3-6%2] PENDING 0:0", "9340 RUNNING 0:0"}},
		{"sacct-pipe-in-name", "JobID JobName State ExitCode", "", []string{"9440 COMPLETED 0:0 lr|sweep (success)", "9441 FAILED 127:0 plain (ended)"}},
		{"sacct-reused-id", "JobID User JobName State Start", "", []string{"9550 COMPLETED 0:0 old_run (success)"}},
	} {
		equal(t, c.file, c.want, describeJobs(parseJobs(sample(t, "sites/"+c.file), strings.Fields(c.columns), c.cluster)))
	}
	jobs := parseJobs(sample(t, "sites/sacct-cancelled-by"), accountingColumns[:6], "")
	equal(t, "start times", []time.Time{time.Date(2024, 3, 5, 9, 12, 40, 0, time.Local), {}}, []time.Time{jobs[0].Start, jobs[1].Start})
}

func TestCapturedJobs(t *testing.T) {
	read := func(file, columns string) []string {
		return slices.Sorted(slices.Values(describeJobs(parseJobs(sample(t, "captures/"+file), strings.Fields(columns), ""))))
	}
	const long = "- JobArrayID State Reason exit_code - NodeList StartTime - - - Name"
	for i, version := range versions {
		want := []string{
			"1 COMPLETED 0:0 c1 ok (success)", "10 PENDING 0:0 Resources waiting", "11 PENDING 0:0 BeginTime later",
			"12_0 RUNNING 0:0 c1 arr", "12_[1-5%1] PENDING 0:0 JobArrayTaskLimit arr", "13 PENDING 0:0 JobHeldUser het",
			"2 FAILED 3:0 c1 NonZeroExitCode exit3 (ended)",
			"3 FAILED 0:9 c1 " + []string{"JobLaunchFailure", "RaisedSignal:9(Killed)"}[i] + " sig9 (ended)",
			"4 CANCELLED 0:15 c1 cancelled (ended)", "5 RUNNING 0:0 a1 a-very-long-job-name-that-is-over-forty-characters-long",
			"6 CANCELLED 0:15 a1 hole (ended)", "7 RUNNING 0:0 a[1-2] two-nodes", "8 RUNNING 0:0 v1 shard",
			"9 PENDING 0:0 JobHeldUser c=d|odd |name", // two columns of free text cannot be told apart, so Queue asks for one
		}
		equal(t, version, want, read("squeue-O."+version, long))
		for j := range want {
			want[j] = regexp.MustCompile(` \d+:\d+ `).ReplaceAllString(want[j], " 0:0 ")
		}
		equal(t, version, want, read("squeue-percent."+version, "JobArrayID - State Reason NodeList - - - - - Name"))
		equal(t, "rows without delimiters", nil, read("squeue-O-default-widths."+version, "JobID Name - State"))
	}
	equal(t, "failures", []string{
		"10 COMPLETED 0:0 a1 x (success)", "4 COMPLETED 0:0 a[1-2] bash (success)", "5 RUNNING 0:0 c1 bh-nokill", "6 RUNNING 0:0 a2,c1 bh-default",
		"7 NODE_FAIL 0:0 a2 NodeDown bh-noreq (ended)", "8 TIMEOUT 0:15 v1 TimeLimit bh-timeout (ended)", "9 PREEMPTED 0:15 a1 bh-preempt (ended)",
	}, read("squeue-O-failures.22.05.8", long))
	equal(t, "sacct", []string{
		"1 COMPLETED 0:0 c1 ok (success)", "10 PENDING 0:0 waiting", "12_0 RUNNING 0:0 c1 arr", "2 FAILED 3:0 c1 exit3 (ended)",
		"3 FAILED 0:9 c1 sig9 (ended)", "4 CANCELLED 0:0 c1 cancelled (ended)",
		"5 RUNNING 0:0 a1 a-very-long-job-name-that-is-over-forty-characters-long", "6 CANCELLED 0:0 a1 hole (ended)",
		"7 RUNNING 0:0 a[1-2] two-nodes", "8 RUNNING 0:0 v1 shard",
	}, read("sacct-XnP.22.05.8", "JobID - State ExitCode Start End - NodeList - JobName"))
}

func describeNodes(nodes []Node) (lines []string) {
	for _, n := range nodes {
		total, free := n.WholeGPUs()
		lines = append(lines, strings.TrimSpace(fmt.Sprintf("%s %t cpus %d/%d MiB %d/%d gpus %d/%d %v %s",
			n.Name, n.Usable, n.FreeCPUs, n.CPUs, n.FreeMemoryMiB, n.MemoryMiB, free, total, n.Partitions, n.Reason)))
	}
	return lines
}

func TestNodes(t *testing.T) {
	scene := []string{
		"a1 true cpus 11/16 MiB 55308/64000 gpus 1/4 [main scavenge]",
		"a2 false cpus 0/16 MiB 0/64000 gpus 0/4 [main scavenge] bad fan, see ticket=42",
		"c1 true cpus 6/8 MiB 15000/16000 gpus 0/0 [main scavenge]",
		"v1 true cpus 7/8 MiB 31500/32000 gpus 1/2 [main scavenge]",
	}
	// Without --details there is no GresUsed: AllocTRES shows no shards, and on some sites no GPUs.
	noShards := strings.Replace(scene[3], "1/2", "2/2", 1)
	for file, want := range map[string][]string{
		"captures/scontrol-show-node-od.22.05.8":             scene,
		"captures/scontrol-show-node-od.25.11.7":             scene,
		"captures/scontrol-show-node-o.22.05.8":              {scene[0], scene[1], scene[2], noShards},
		"captures/scontrol-show-node-o.25.11.7":              {strings.Replace(scene[0], "1/4", "4/4", 1), scene[1], scene[2], noShards},
		"captures/scontrol-show-node-od-down.22.05.8":        {"a2 false cpus 0/16 MiB 0/64000 gpus 0/4 [main scavenge] Not responding"},
		"captures/scontrol-show-node-od-specialized.22.05.8": {"x1 false cpus 0/6 MiB 0/30000 gpus 0/0 [main scavenge]"},
		"sites/node-drained-gap-before-reason":               {"node21 false cpus 0/16 MiB 0/0 gpus 0/2 [gpu] gres/gpu count reported lower than configured (1 < 2)"},
		"sites/node-one-line-dynamic":                        {"node31 true cpus 18/24 MiB 43520/64000 gpus 0/0 [cpu short long]"},
		"sites/node-cloud-powered-down": {
			"burst-dy-m-1 true cpus 4/4 MiB 15564/15564 gpus 0/0 [burst] health check did not pass",
			"burst-dy-m-2 true cpus 4/4 MiB 15564/15564 gpus 0/0 [burst]"},
		"sites/node-typed-tres-reason-equals": {
			"node41 true cpus 48/64 MiB 372928/504000 gpus 3/4 [gpu]",
			"node42 false cpus 0/64 MiB 0/512000 gpus 0/4 [gpu] NHC: link [ib0] is slow, rate=40 want=200"},
	} {
		equal(t, file, want, describeNodes(parseNodes(sample(t, file))))
	}
}

func columnsOf(t *testing.T, file string) (rows [][]string) {
	t.Helper()
	for line := range strings.Lines(sample(t, file)) {
		rows = append(rows, strings.Split(strings.TrimSpace(line), "|"))
	}
	return rows
}

// sinfo spells GPUs and states as scontrol does, so its samples test the same readers.
func TestGPUAndStateSpellings(t *testing.T) {
	got := map[string][]GPU{}
	for _, file := range []string{"several-gpu-types", "gres-spellings", "shards"} {
		for _, row := range columnsOf(t, "sites/sinfo-"+file) {
			got[row[0]] = parseGPUs(row[1], row[2])
		}
	}
	got["by socket"] = parseGPUs("gpu:a100:2(S:0),gpu:a100:2(S:1),mps:400", "gpu:a100:1(IDX:0),mps:150(IDX:2-3)")
	got["long names"] = parseGPUs("gpu:nvidia_a100_3g.39gb:2,gpu:2080:4", "gpu:2080:1(IDX:2)")
	equal(t, "GPUs", map[string][]GPU{
		"node01": {{"turing", 2, 2, false}, {"ampere", 2, 1, false}},
		"node02": {{"ampere", 2, 0, false}, {"1g.10gb", 14, 14, true}},
		"node03": {{"", 4, 1, false}}, "node04": {{"NVlink_A100_40GB", 4, 2, false}}, "node05": {{"", 8, 6, false}},
		"node06": nil, "node07": {{"v100", 2, 2, false}}, "node08": {{"a40", 2, 0, false}},
		"by socket": {{"a100", 4, 1, false}}, "long names": {{"nvidia_a100_3g.39gb", 2, 2, true}, {"2080", 4, 3, false}},
	}, got)

	nodes := map[bool]int{}
	for _, row := range columnsOf(t, "sites/sinfo-state-suffixes") {
		nodes[usable(row[1])] += number(row[2])
	}
	equal(t, "usable nodes", map[bool]int{true: 14, false: 10}, nodes)
	for _, state := range []string{"IDLE*", "IDLE+RESERVED", "MIXED+MAINTENANCE", "IDLE+A_NEW_FLAG", "FUTURE", ""} {
		equal(t, state, false, usable(state))
	}
	for file, want := range map[string]map[string]int{
		"sinfo-N-O.22.05.8": {"a1": 1, "c1": 0, "v1": 1}, "sinfo-N-O.25.11.7": {"a1": 1, "c1": 0, "v1": 1},
		"sinfo-N-O-node-down.22.05.8": {"a1": 4, "c1": 0, "v1": 2},
	} {
		free := map[string]int{}
		for _, row := range columnsOf(t, "captures/"+file) {
			if usable(row[2]) {
				_, free[row[0]] = Node{GPUs: parseGPUs(row[6], row[7])}.WholeGPUs()
			}
		}
		equal(t, file, want, free)
	}
}

func TestCapturedPartitions(t *testing.T) {
	for _, version := range versions {
		equal(t, version, []Partition{
			{Name: "main", State: "UP", Default: true, MaxTime: 24 * time.Hour}, {Name: "scavenge", State: "UP", MaxTime: 4 * time.Hour},
		}, parsePartitions(sample(t, "captures/scontrol-show-partition-o."+version)))
	}
}

// replay returns a client whose one command prints the given output.
func replay(t *testing.T, program, stdout, stderr string, exit int) Client {
	t.Helper()
	dir := t.TempDir()
	script := fmt.Sprintf("#!/bin/sh\nprintf %%s \"$OUT\"\nprintf %%s \"$ERR\" >&2\nexit %d\n", exit)
	if err := os.WriteFile(filepath.Join(dir, program), []byte(script), 0o755); err != nil {
		t.Fatal(err)
	}
	return Client{Dir: dir, Env: []string{"OUT=" + stdout, "ERR=" + stderr}}
}

// transcript returns what a command printed in a captured transcript.
func transcript(t *testing.T, file, command string) string {
	t.Helper()
	match := regexp.MustCompile(`(?s)\$ ` + regexp.QuoteMeta(command) + `[^\n]*\n(.*?)\[exit`).FindStringSubmatch(sample(t, "captures/"+file))
	if match == nil {
		t.Fatalf("%s is not in %s", command, file)
	}
	return match[1]
}

func TestSubmitOutcomes(t *testing.T) {
	notice, afterNotice, _ := strings.Cut(sample(t, "sites/sbatch-stderr-notice"), "\n")
	limit := sample(t, "sites/sbatch-submit-limit")
	_, bareLimit, _ := strings.Cut(limit, "\n")
	type outcome struct {
		stdout, stderr string
		exit           int
		id             JobID
		err            error
	}
	cases := []outcome{
		{sample(t, "sites/sbatch-cluster-suffix"), "", 0, "4810233;alpha", nil},
		{sample(t, "sites/sbatch-stdout-banner"), "", 0, "5527104", nil},
		{afterNotice, notice, 0, "6120457", nil},
		{"Submitted batch job 12 on cluster b\r\n500 hours left\n", "", 0, "12;b", nil},
		{"2024\n12\n", "", 0, "", ErrUnclear},
		{"", "", 0, "", ErrUnclear},
		{"", "", 1, "", ErrUnclear},
		{"12\n", "sbatch: error: quota report failed", 1, "", ErrUnclear},
		{"", sample(t, "sites/sbatch-timeout"), 1, "", ErrUnclear},
		{"", limit, 1, "", ErrLimit},
		{"", bareLimit, 1, "", ErrLimit},
		{"", "sbatch: error: QOSMaxWallDurationPerJobLimit\n" + bareLimit, 1, "", ErrRejected},
	}
	for _, version := range versions {
		cases = append(cases,
			outcome{"", transcript(t, "controller-down."+version, "sbatch"), 1, "", ErrUnreachable},
			outcome{"", transcript(t, "controller-hung."+version, "sbatch"), 1, "", ErrUnclear})
	}
	for _, c := range cases {
		id, err := replay(t, "sbatch", c.stdout, c.stderr, c.exit).Submit(t.Context(), "job.sh")
		for _, class := range []error{ErrUnclear, ErrLimit, ErrUnreachable, ErrRejected} {
			if id != c.id || errors.Is(err, class) != errors.Is(c.err, class) {
				t.Errorf("%+v: got %q, %v", c, id, err)
			}
		}
	}
}

func TestAFailedQueryIsNeverAnEmptyList(t *testing.T) {
	failures := []string{sample(t, "sites/squeue-purged-id"), ""}
	for _, version := range versions {
		failures = append(failures, transcript(t, "controller-down."+version, "squeue"), transcript(t, "controller-hung."+version, "squeue"))
		if _, err := replay(t, "sacct", "", transcript(t, "job-purged."+version, "sacct"), 1).Accounting(t.Context(), "4"); !errors.Is(err, ErrNoAccounting) {
			t.Errorf("accounting is off: %v", err)
		}
		if _, err := replay(t, "scontrol", "", transcript(t, "controller-down."+version, "scontrol show"), 1).Nodes(t.Context()); !errors.Is(err, ErrUnreachable) {
			t.Errorf("nodes without a controller: %v", err)
		}
	}
	for _, stderr := range failures {
		for exit := range 2 { // a site's wrapper may lose the status
			if jobs, err := replay(t, "squeue", "", stderr, exit).Queue(t.Context()); err == nil {
				t.Errorf("%q with exit %d gave %v", stderr, exit, jobs)
			}
		}
	}
	if _, err := replay(t, "sacct", "", sample(t, "sites/sacct-database-down"), 1).Accounting(t.Context(), "4"); !errors.Is(err, ErrUnreachable) || errors.Is(err, ErrNoAccounting) {
		t.Errorf("the database is down: %v", err)
	}
	if _, err := (Client{Dir: t.TempDir()}).Accounting(t.Context(), "4"); !errors.Is(err, ErrNoAccounting) {
		t.Errorf("there is no sacct: %v", err)
	}
}
