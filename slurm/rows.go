package slurm

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// rowID matches "7", "12_0" and "12_[1-5%1]" (arrays), "13+1" (a component), and a step of any.
var rowID = regexp.MustCompile(`^(\d+(?:_\d+|_\[[^\]]*\]?)?)(?:\+(\d+))?(?:\.(\S+))?$`)

// row is one line of squeue or sacct.
type row struct {
	Job
	component int
	step      string
}

// parseJobs reads "|"-separated lines with the given columns, and skips all other lines. Rows
// belong to the given cluster until a "CLUSTER:" line names another.
func parseJobs(out string, columns []string, cluster string) []Job {
	type key struct {
		id        JobID
		component int
	}
	var rows []row
	index := map[key]int{}
	for line := range strings.Lines(out) {
		if name, ok := strings.CutPrefix(line, "CLUSTER: "); ok && cluster != "" {
			cluster = strings.TrimSpace(name)
		}
		r, ok := parseRow(strings.TrimRight(line, "\r\n"), columns, cluster)
		if !ok {
			continue
		}
		at, seen := index[key{r.ID, r.component}]
		switch {
		case r.step != "":
			if seen && r.killed() {
				rows[at].KilledStep = fmt.Sprintf("step %s ended %s with signal %d", r.step, r.State, r.Signal)
			}
		case seen: // a later run of a requeued job, which owes nothing to earlier steps
			rows[at] = r
		default:
			index[key{r.ID, r.component}] = len(rows)
			rows = append(rows, r)
		}
	}
	return fold(rows)
}

// killed is false for the extern step, which Slurm itself kills when a job ends.
func (r row) killed() bool {
	return r.step != "extern" && r.State.Ended() && (r.Signal != 0 || r.State != Completed && r.State != Failed)
}

// fold makes one job of each heterogeneous job's components, which come in any order.
func fold(rows []row) []Job {
	slices.SortStableFunc(rows, func(a, b row) int { return a.component - b.component })
	jobs := make([]Job, 0, len(rows))
	index := map[JobID]int{}
	for _, r := range rows {
		if at, seen := index[r.ID]; seen {
			jobs[at].absorb(r.Job)
			continue
		}
		index[r.ID] = len(jobs)
		jobs = append(jobs, r.Job)
	}
	return jobs
}

// parseRow needs only the id and the state to make sense: dropping a row over an odd time would
// make a live job look gone.
func parseRow(line string, columns []string, cluster string) (r row, ok bool) {
	fields := strings.Split(line, "|")
	surplus := len(fields) - len(columns)
	if surplus < 0 {
		return r, false
	}
	for _, column := range columns {
		width := 1
		if column == "Name" || column == "JobName" { // Slurm does not escape the delimiter
			width += surplus
		}
		value := strings.Join(fields[:width], "|")
		fields = fields[width:]
		switch column {
		case "JobArrayID", "JobID":
			match := rowID.FindStringSubmatch(strings.TrimSpace(value))
			if match == nil {
				return r, false
			}
			r.ID, r.component, r.step = newID(match[1], cluster), number(match[2]), match[3]
		case "State":
			state, _, _ := strings.Cut(strings.TrimSpace(value), " ") // "CANCELLED by 1001"
			r.State = State(state)
		case "Name", "JobName":
			r.Name = value
		case "Reason":
			r.Reason = present(value)
		case "QOS":
			r.QOS = present(value)
		case "Account":
			r.Account = present(value)
		case "Partition":
			r.Partition = present(value)
		case "tres-alloc":
			r.TRES = present(value)
		case "NodeList":
			r.Nodes = present(value)
		case "exit_code", "ExitCode":
			r.ExitCode, r.Signal = parseExit(value)
		case "StartTime", "Start":
			r.Start = parseMoment(value)
		case "PreemptTime":
			r.Preempted = !parseMoment(value).IsZero()
		case "EndTime", "End":
			r.End = parseMoment(value)
		}
	}
	return r, r.ID != "" && r.State != ""
}

// parseExit reads "code:signal", or the raw wait status that squeue prints before 23.02.
func parseExit(text string) (code, signal int) {
	if code, signal, ok := strings.Cut(text, ":"); ok {
		return number(code), number(signal)
	}
	status := number(text)
	return status >> 8 & 0xff, status & 0x7f
}

// present turns Slurm's many words for nothing into "".
func present(value string) string {
	value = strings.TrimSpace(value)
	switch value {
	case "(null)", "N/A", "n/a", "None", "None assigned":
		return ""
	}
	return value
}

// number returns 0 for words such as "N/A" and "UNLIMITED".
func number(text string) int {
	n, err := strconv.Atoi(strings.TrimSpace(text))
	if err != nil {
		return 0
	}
	return n
}
