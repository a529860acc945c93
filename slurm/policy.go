package slurm

import (
	"context"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Policy is what a site allows one user on the local cluster. The zero Policy has no limits.
type Policy struct {
	// MaxMemoryPerCPUMiB holds in partitions that set none. Slurm gives a job that asks for more further CPUs.
	MaxMemoryPerCPUMiB int
	// DefaultMemoryPerCPUMiB also holds in partitions that set none.
	DefaultMemoryPerCPUMiB int

	qos map[string]qos
	// own are the user's associations, and accounts has the limits that all users of an account share.
	own      []association
	accounts map[string][]Limit
}

type qos struct {
	limits []Limit
	// beatsPartition means that its limits come before those of a partition's QOS.
	beatsPartition bool
	// factor multiplies the limits of associations. Zero means none.
	factor float64
}

type association struct {
	account, partition, defaultQOS string
	isDefault                      bool
	limits                         []Limit
}

// Policy reads a user's limits, with one request to the controller. Where limits are enforced it makes
// three more to the accounting database. With an error it returns what it had read until then.
func (c Client) Policy(ctx context.Context, user string) (Policy, error) {
	out, err := c.run(ctx, "scontrol", "show", "config")
	if err != nil {
		return Policy{}, err
	}
	config := parseConfig(out)
	p := Policy{MaxMemoryPerCPUMiB: number(config["MaxMemPerCPU"]), DefaultMemoryPerCPUMiB: number(config["DefMemPerCPU"])}
	if !enforcesLimits.MatchString(config["AccountingStorageEnforce"]) {
		return p, nil
	}
	cluster := "cluster=" + config["ClusterName"]
	qosRows, err := c.records(ctx, qosColumns, "qos")
	if err != nil {
		return p, err
	}
	ownRows, err := c.records(ctx, associationColumns, "user", "withassoc", "where", "name="+user, cluster)
	if err != nil {
		return p, err
	}
	p.qos, p.own = readQOS(qosRows), readAssociations(ownRows)
	var names []string
	for _, a := range p.own {
		names = append(names, a.account)
	}
	if len(names) == 0 {
		return p, nil
	}
	accountRows, err := c.records(ctx, accountColumns, "association", "where", "account="+strings.Join(names, ","), cluster)
	p.accounts = readAccounts(accountRows)
	return p, err
}

// HasLimits reports whether the site enforces limits of QOS and accounts, and they could be read.
func (p Policy) HasLimits() bool { return p.qos != nil }

var enforcesLimits = regexp.MustCompile(`limits|safe|all`)

func parseConfig(out string) map[string]string {
	config := map[string]string{}
	for line := range strings.Lines(out) {
		if key, value, ok := strings.Cut(line, "="); ok {
			config[strings.TrimSpace(key)] = present(value)
		}
	}
	return config
}

// fields is one line of sacctmgr, by column.
type fields map[string]string

func (c Client) records(ctx context.Context, columns []string, what ...string) ([]fields, error) {
	args := slices.Concat([]string{"--noheader", "--parsable2", "show"}, what, []string{"format=" + strings.Join(columns, ",")})
	out, err := c.run(ctx, "sacctmgr", args...)
	if err != nil {
		return nil, err
	}
	return parseFields(out, columns), nil
}

func parseFields(out string, columns []string) (rows []fields) {
	for line := range strings.Lines(out) {
		values := strings.Split(strings.TrimSpace(line), "|")
		if len(values) != len(columns) {
			continue
		}
		row := fields{}
		for i, column := range columns {
			row[column] = values[i]
		}
		rows = append(rows, row)
	}
	return rows
}

var (
	qosColumns = []string{
		"Name", "Flags", "LimitFactor", "MaxTRESPerJob", "MaxTRESPerNode", "MaxTRESPerUser", "MaxTRESPerAccount", "GrpTRES", "MinTRESPerJob",
		"MaxSubmitJobsPerUser", "MaxSubmitJobsPerAccount", "GrpSubmitJobs",
	}
	associationColumns = []string{
		"DefaultAccount", "Account", "Partition", "QOS", "DefaultQOS", "MaxTRESPerJob", "MaxTRESPerNode", "GrpTRES", "MaxSubmitJobs", "GrpSubmitJobs",
	}
	accountColumns = []string{"Account", "User", "GrpTRES", "GrpSubmitJobs"}

	// limitColumns are the columns that hold limits: a list of TRES, or a number of jobs.
	limitColumns = []struct {
		name  string
		scope Scope
	}{
		{"MaxTRESPerJob", PerJob}, {"MaxTRESPerNode", PerNode}, {"MaxTRESPerUser", PerUser}, {"MaxTRESPerAccount", PerAccount},
		{"GrpTRES", Together}, {"MinTRESPerJob", LeastPerJob},
		{"MaxSubmitJobs", PerUser}, {"MaxSubmitJobsPerUser", PerUser}, {"MaxSubmitJobsPerAccount", PerAccount}, {"GrpSubmitJobs", Together},
	}
)

func (row fields) limits(owner string) (limits []Limit) {
	for _, column := range limitColumns {
		list := row[column.name]
		if strings.Contains(column.name, "Submit") {
			list = TRESJobs + "=" + list
		}
		for item := range strings.SplitSeq(list, ",") {
			for resource, amount := range parseTRES(item) {
				limits = append(limits, Limit{Owner: owner, Scope: column.scope, Resource: resource, Amount: amount})
			}
		}
	}
	return limits
}

func readQOS(rows []fields) map[string]qos {
	all := map[string]qos{}
	for _, row := range rows {
		factor, _ := strconv.ParseFloat(row["LimitFactor"], 64)
		all[row["Name"]] = qos{
			limits: row.limits("QOS " + row["Name"]), beatsPartition: strings.Contains(row["Flags"], "OverPartQOS"), factor: factor,
		}
	}
	return all
}

func readAssociations(rows []fields) (all []association) {
	for _, row := range rows {
		a := association{
			account: row["Account"], partition: row["Partition"], defaultQOS: row["DefaultQOS"],
			isDefault: row["Account"] == row["DefaultAccount"], limits: row.limits("your share of account " + row["Account"]),
		}
		// Without a default, Slurm takes the only QOS that is allowed, or else the one named normal.
		if a.defaultQOS == "" {
			a.defaultQOS = "normal"
			if only := row["QOS"]; only != "" && !strings.Contains(only, ",") {
				a.defaultQOS = only
			}
		}
		if a.account != "" {
			all = append(all, a)
		}
	}
	return all
}

func readAccounts(rows []fields) map[string][]Limit {
	all := map[string][]Limit{}
	for _, row := range rows {
		if row["User"] == "" {
			all[row["Account"]] = row.limits("account " + row["Account"])
		}
	}
	return all
}
