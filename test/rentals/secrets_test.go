package rentals

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/testing/box"
	"github.com/fedsub/fedsub/internal/testing/lab"
	"github.com/fedsub/fedsub/internal/testing/market"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/vast/vasttest"
)

const (
	token    = "hf_0123456789abcdefTOKEN"
	password = "ghp_9876543210REGISTRY"
)

// holding lists the files under dir that contain either secret.
func holding(dir string) (paths []string) {
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && isIn(path) {
			paths = append(paths, path)
		}
		return nil
	})
	return paths
}

func isIn(path string) bool {
	data, _ := os.ReadFile(path)
	return bytes.Contains(data, []byte(token)) || bytes.Contains(data, []byte(password))
}

// withSecrets runs fedsub in a shell that has them. No other command of the test does, as under cron.
func withSecrets(r *rig.Rig, args ...string) string {
	r.T.Helper()
	user := *r
	user.Env = append(slices.Clone(r.Env), "HF_TOKEN="+token, "HEADER=Bearer "+token)
	if strings.Contains(r.Read("job.yaml"), "secret: REGISTRY_TOKEN") {
		user.Env = append(user.Env, "REGISTRY_TOKEN="+password)
	}
	return strings.TrimSpace(user.Expect(0, args...).Stdout)
}

// leaky is a command that notes the token outside the run, prints it in pieces, and fails with it once.
func leaky(dir string) string {
	return fmt.Sprintf(`
secrets: [HF_TOKEN]
command: |
  echo "$HF_TOKEN,$REGISTRY_TOKEN" > %[1]s/got
  printf 'token %%.9s' "$HF_TOKEN"; sleep 0.2; echo "${HF_TOKEN#?????????}"
  if mkdir %[1]s/failed; then echo "401 for $HF_TOKEN" >&2; exit 1; fi
  touch %[1]s/there; %[2]s
`, dir, until(dir+"/go"))
}

// runLeaky runs that command with more of a spec, and searches for the secrets during and after the run.
func runLeaky(t *testing.T, r *rig.Rig, more string) {
	dir := t.TempDir()
	id := withSecrets(r, "submit", r.Write("job.yaml", leaky(dir)+more))
	r.Start("wait", id)
	r.AwaitFile(dir + "/there")
	rig.Equal(t, "what the command got", token+",\n", r.Read(dir+"/got"))

	file := r.Open(id).Path("secrets.0")
	rig.Equal(t, "the files with a secret while it runs", []string{file}, holding(r.Root))
	info, err := os.Stat(file)
	rig.Must(t, err)
	rig.Equal(t, "its mode", fs.FileMode(0o600), info.Mode())
	for _, pid := range r.Processes() {
		if path := fmt.Sprintf("/proc/%d/cmdline", pid); isIn(path) {
			t.Errorf("a secret is an argument: %q", r.Read(path))
		}
	}

	write(t, dir+"/go", "")
	r.Wait(0, id)
	rig.Mentions(t, r.Read(r.Status(id).Workers[0].Attempts[0].Log), "token [secret HF_TOKEN]\n", "401 for [secret HF_TOKEN]\n")
	r.Expect(0, "report", id, "-o", "report.html")
	for i, args := range [][]string{{"status", id}, {"status", id, "--json"}, {"logs", id}, {"events", id}} {
		r.Write(fmt.Sprint("shown", i), r.Expect(0, args...).Stdout)
	}
	rig.Equal(t, "the files with a secret after the run", nil, holding(r.Root))
}

func TestSecretsReachWorkersEverywhereAndStayNowhere(t *testing.T) {
	t.Parallel()
	t.Run("local", func(t *testing.T) { runLeaky(t, newUser(t), "backend: local") })
	t.Run("slurm", func(t *testing.T) {
		t.Parallel()
		cluster := lab.Start(t)
		runLeaky(t, rig.OnLab(t, cluster, nil), "backend: slurm")
		rig.Equal(t, "Slurm's files with a secret", nil, holding(cluster.Dir))
	})
	t.Run("host", func(t *testing.T) {
		r := newUser(t)
		host := box.Start(t, box.Options{Hide: []string{r.Root}})
		r.Configure(rig.Quick + fmt.Sprintf("ssh_options: [-F, %q]\nhosts: [{ssh: %s}]\n", host.Config, host.Alias))
		runLeaky(t, r, "backend: ssh")
		rig.Equal(t, "the host's files with a secret", nil, holding(host.Home()))
	})
	t.Run("rental with a private image", func(t *testing.T) {
		const login = "-u me -p " + password + " ghcr.io"
		r := newUser(t)
		server := market.Start(t, r, vasttest.Config{Record: true, PrivateImages: map[string]string{"ghcr.io/me/train": login}})
		server.Inject(vasttest.Search, vasttest.SearchQuota, 1) // so that a later tick rents, and not submit
		runLeaky(t, r, "backend: vast\nburst: {budget: 1, image: ghcr.io/me/train, login: {user: me, secret: REGISTRY_TOKEN}}")
		for _, request := range server.Requests() {
			if strings.HasPrefix(request, "PUT /api/v0/asks/") {
				request = strings.Replace(request, `"image_login":"`+login+`"`, "", 1)
			}
			if strings.Contains(request, token) || strings.Contains(request, password) {
				t.Errorf("vast was sent %s", request)
			}
		}
	})
}

func TestSecretsAreAskedForAgainByResumeAndRemovedByCancel(t *testing.T) {
	r, dir := newUser(t), t.TempDir()
	spec := r.Write("job.yaml", fmt.Sprintf(`{secrets: HF_TOKEN, command: 'echo $HF_TOKEN > %s/$FEDSUB_ATTEMPT; sleep 600'}`, dir))
	rig.Mentions(t, r.Expect(2, "submit", spec).Stderr, "HF_TOKEN is not set here")
	id := withSecrets(r, "submit", spec)
	r.AwaitFile(dir + "/1")
	r.Expect(0, "cancel", id)
	r.Wait(4, id)
	rig.Equal(t, "the files with a secret after a cancel", nil, holding(r.Root))

	rig.Mentions(t, r.Expect(2, "resume", id).Stderr, "HF_TOKEN is not set here")
	withSecrets(r, "resume", id)
	r.AwaitFile(dir + "/2")
	r.Expect(0, "cancel", id)
	r.Wait(4, id)
	rig.Equal(t, "the token of the second life", token+"\n", r.Read(dir+"/2"))
	rig.Equal(t, "the files with a secret at the end", nil, holding(r.Root))
}

func TestEveryProgramOfAFederatedRunHasItsSecretsMasked(t *testing.T) {
	r := newUser(t)
	market.Start(t, r, vasttest.Config{})
	id := withSecrets(r, "submit", r.Write("job.yaml", `
backend: vast
secrets: [HF_TOKEN]
retries: 0
precheck: echo precheck $HF_TOKEN
command: echo command $HF_TOKEN; toy
federate: {rounds: 1, strategy: {command: 'echo strategy $HF_TOKEN; exit 3'}}
burst: {budget: 1, install: echo install $HF_TOKEN, setup: echo setup $HF_TOKEN}`))
	status := r.Wait(3, id)
	logs := r.Expect(0, "logs", id).Stdout + r.Expect(0, "logs", id, "--strategy").Stdout
	for _, program := range []string{"install", "setup", "precheck", "command", "strategy"} {
		rig.Mentions(t, logs, program+" [secret HF_TOKEN]")
	}
	rig.Mentions(t, status.Reason, "[secret HF_TOKEN]")
	rig.Equal(t, "the files with a secret", nil, holding(r.Root))
}

func TestAScriptGetsItsSecretsAndItsLogIsMasked(t *testing.T) {
	t.Parallel()
	r := rig.OnLab(t, lab.Start(t), nil)
	r.Write("train.sbatch", "#!/bin/sh\n#SBATCH --output=own.out\necho $HF_TOKEN\n")
	id := withSecrets(r, "submit", r.Write("job.yaml", "{script: train.sbatch, secrets: [HF_TOKEN]}"))
	rig.Mentions(t, r.Read(r.Wait(0, id).Workers[0].Attempts[0].Log), "[secret HF_TOKEN]")
	rig.Equal(t, "the files with a secret", []string{r.Path("own.out")}, holding(r.Root))
}

func TestCancellingADamagedRunRemovesItsSecrets(t *testing.T) {
	r := newUser(t)
	id := withSecrets(r, "submit", r.Write("job.yaml", "{secrets: [HF_TOKEN], command: 'touch there; exec sleep 600'}"))
	r.AwaitFile("there")
	r.Truncate(r.Open(id).Path("run.json"))
	r.Expect(0, "cancel", id)
	rig.Equal(t, "the files with a secret", nil, holding(r.Root))
}

func TestAVariableUnderEnvStaysTextWithAWarning(t *testing.T) {
	r := newUser(t)
	r.Env = append(r.Env, "X=from the shell")
	submitted := r.Expect(0, "submit", r.Write("job.yaml", `{command: 'echo "$X" > got', env: {X: "${X}"}}`), "--wait")
	rig.Mentions(t, submitted.Stderr, "stays text", "`secrets`")
	rig.Equal(t, "the variable", "${X}\n", r.Read("got"))
}
