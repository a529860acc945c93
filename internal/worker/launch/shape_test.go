package launch

import "testing"

func TestGangOnUnevenNodes(t *testing.T) {
	env := gangLayout([]string{"c1", "a1", "a2", "a1", "a2"}, 3)
	for name, want := range map[string]string{
		"SLURM_NTASKS": "5", "SLURM_PROCID": "3", "SLURM_LOCALID": "1", "SLURM_NODEID": "1", "SLURM_GTIDS": "1,3",
		"SLURM_NODELIST": "c1,a[1-2]", "SLURM_TASKS_PER_NODE": "1,2(x2)", "SLURM_NTASKS_PER_NODE": "",
	} {
		if env[name] != want {
			t.Errorf("%s is %q, want %q", name, env[name], want)
		}
	}
}
