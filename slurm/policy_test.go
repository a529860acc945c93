package slurm

import (
	"fmt"
	"testing"
)

// sitePolicy has lines as sacctmgr prints them.
func sitePolicy() Policy {
	return Policy{
		qos: readQOS(parseFields(`normal|||||||||||
cap|||cpu=20||gres/gpu=2,mem=1.50G||||7||
wide|||||gres/gpu=8||||||
boss|DenyOnLimit,OverPartQOS||||gres/gpu=1||||||
double||2.000000|||||||||
gpus||||||||gres/gpu:a100=1|||
`, qosColumns)),
		own: readAssociations(parseFields(`proj|proj||cap,normal||cpu=25|||9|
proj|proj|debug|cap||||||
proj|other||normal,wide|wide|||||
`, associationColumns)),
		accounts: readAccounts(parseFields("proj||cpu=30|\nproj|someone|cpu=1|\n", accountColumns)),
	}
}

func TestLimitsThatApply(t *testing.T) {
	const (
		shareOfCPUs = "your share of account proj allows a job 25 CPUs"
		shareOfJobs = "your share of account proj allows a user 9 queued or running jobs"
		total       = "account proj allows all its jobs together 30 CPUs"
		wide        = "QOS wide allows a user 8 GPUs"
	)
	ofCap := []string{
		"QOS cap allows a job 20 CPUs", "QOS cap allows a user 2 GPUs", "QOS cap allows a user 1536 MiB of memory",
		"QOS cap allows a user 7 queued or running jobs", total,
	}
	for name, c := range map[string]struct {
		account, qos string
		partition    Partition
		want         []string
	}{
		"the defaults":                  {want: []string{shareOfCPUs, shareOfJobs, total}},
		"a QOS beats the association":   {qos: "CAP", want: ofCap},
		"the only QOS is the default":   {partition: Partition{Name: "debug"}, want: ofCap},
		"another account's default":     {account: "other", want: []string{wide}},
		"a partition's QOS comes first": {account: "other", partition: Partition{QOS: "boss"}, want: []string{"QOS boss allows a user 1 GPU"}},
		"unless the job's has the flag": {account: "other", qos: "boss", partition: Partition{QOS: "wide"}, want: []string{"QOS boss allows a user 1 GPU"}},
		"an account that is not theirs": {account: "absent"},
		"a factor": {qos: "double", want: []string{
			"your share of account proj allows a job 50 CPUs", shareOfJobs, "account proj allows all its jobs together 60 CPUs",
		}},
	} {
		var got []string
		for _, limit := range sitePolicy().Limits(c.account, c.qos, c.partition) {
			got = append(got, fmt.Sprint(limit))
		}
		equal(t, name, c.want, got)
	}
}

func TestWhichWaitsAreEndless(t *testing.T) {
	partitions := []Partition{{Name: "main"}, {Name: "big", QOS: "wide"}}
	for _, c := range []struct{ reason, qos, partition, tres, want string }{
		{"QOSMaxGRESPerUser", "cap", "main", "cpu=4,gres/gpu=4", "it asks for 4 GPUs, and QOS cap allows a user 2 GPUs"},
		{"QOSMaxGRESPerUser", "cap", "main", "cpu=4,gres/gpu=2", ""},
		{"QOSMaxGRESPerUser", "cap", "main", "gres/gpu=2,gres/gpu=1", "it asks for 3 GPUs, and QOS cap allows a user 2 GPUs"},
		{"QOSMaxGRESPerUser", "cap", "main,big", "gres/gpu=4", ""},
		{"QOSMaxGRESPerUser", "cap", "hidden", "gres/gpu=4", ""},
		{"QOSMaxGRESPerUser", "unknown", "main", "gres/gpu=4", ""},
		{"Priority", "cap", "main", "gres/gpu=4", ""},
		{"QOSMaxMemoryPerUser", "cap", "main", "mem=2G", "it asks for 2048 MiB of memory, and QOS cap allows a user 1536 MiB of memory"},
		{"AssocGrpCpuLimit", "normal", "main", "cpu=31", "it asks for 31 CPUs, and account proj allows all its jobs together 30 CPUs"},
		{"AssocGrpCpuLimit", "double", "main", "cpu=31", ""},
		{"QOSMinGRES", "gpus", "main", "cpu=1", "it asks for 0 a100 GPUs, and QOS gpus takes no job with less than 1 a100 GPU"},
	} {
		job := Job{State: Pending, Reason: c.reason, QOS: c.qos, Account: "proj", Partition: c.partition, TRES: c.tres}
		equal(t, fmt.Sprint(c), c.want, sitePolicy().Forbids(job, partitions))
	}
}
