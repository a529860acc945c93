package lab

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/testing/testenv"
)

func TestNodesAreSeparateAndComeBack(t *testing.T) {
	l := Start(t)
	l.KillNode(t, "a2")
	if l.On("a2", "true").Run() == nil {
		t.Error("a killed node ran a command")
	}
	l.StartNode(t, "a2")
	if out, err := l.On("a2", "hostname").Output(); err != nil || string(out) != "a2\n" {
		t.Errorf("got %q, %v", out, err)
	}
}

func TestLabEndsWithAKilledTest(t *testing.T) {
	l := Start(t) // also skips the parent where the child could not start one
	if os.Getenv("LAB_TEST_CHILD") != "" {
		fmt.Println(l.Dir)
		_, _ = os.Stdin.Read(make([]byte, 1))
		return
	}
	child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), "LAB_TEST_CHILD=1")
	stdin, _ := child.StdinPipe()
	defer stdin.Close()
	stdout, _ := child.StdoutPipe()
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	line, _ := bufio.NewReader(stdout).ReadString('\n')
	dir := strings.TrimSpace(line)
	running := func() bool { return strings.Contains(l.Run(t, "ps", "-eww", "-o", "args"), dir+"/run/") }
	if !running() {
		t.Errorf("no lab runs in %q", dir)
	}
	_ = child.Process.Kill()
	_ = child.Wait()
	testenv.Await(t, "the lab to go", func() bool {
		_, err := os.Stat(dir)
		return err != nil && !running()
	})
}
