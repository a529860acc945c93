package walkthrough_test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/testing/rig"
)

// exception is a kind of command or spec that the reader does not run.
type exception struct {
	line *regexp.Regexp
	// test runs such a command instead, in the package at folder. If it is empty, a comment says why none does.
	folder, test string
}

var exceptions = []exception{
	{regexp.MustCompile(`^(sha256sum|tar|install|scripts/release)\b`), "test/setup", "TestInstalledOutsideTheCheckout"},
	{regexp.MustCompile(`^fedsub join `), "test/remote", "TestAJoinedMachineComesBackAfterEitherSideRestarts"},
	{regexp.MustCompile(`backend[ =]ray`), "test/ray", "TestFlagsChooseTheBackend"},
	{regexp.MustCompile(`(?m)^container:`), "test/batch", "TestApptainer"},
	{regexp.MustCompile(`^fedsub rescue `), "test/links", "TestOutputsOverTheLimitAreRescued"},
	{regexp.MustCompile(`^tensorboard `), "test/pages", "TestTensorBoard"},
	// These build and test fedsub itself. TestNamedBenchmarksExist checks the names in them.
	{line: regexp.MustCompile(`^(\w+=\S+ )*(go (test|install)|sudo \.ci/run)\b`)},
	// These are for other tools, and the manual says that the tests do not run them.
	{line: regexp.MustCompile(`^wandb |to_mlflow\.py`)},
}

func exceptionFor(line string) *exception {
	if i := slices.IndexFunc(exceptions, func(e exception) bool { return e.line.MatchString(line) }); i >= 0 {
		return &exceptions[i]
	}
	return nil
}

func commandsAndSpecs(t *testing.T) (lines []string) {
	for _, blocks := range pages(t) {
		for _, b := range blocks {
			lines = append(lines, b.commands()...)
			if b.isSpec() {
				lines = append(lines, b.text)
			}
		}
	}
	return lines
}

// hasFunction reports whether a package's tests have a function whose name matches.
func hasFunction(t *testing.T, folder, pattern string) bool {
	paths, _ := filepath.Glob(filepath.Join(root, folder, "*_test.go"))
	return slices.ContainsFunc(paths, func(path string) bool {
		source, err := os.ReadFile(path)
		rig.Must(t, err)
		return regexp.MustCompile(`(?m)^func ` + pattern + `\(`).Match(source)
	})
}

func TestEveryExceptionIsNeededAndCovered(t *testing.T) {
	lines := commandsAndSpecs(t)
	for _, e := range exceptions {
		if !slices.ContainsFunc(lines, e.line.MatchString) {
			t.Errorf("the manual has no command like %s", e.line)
		}
		if e.test != "" && !hasFunction(t, e.folder, e.test) {
			t.Errorf("%s has no %s", e.folder, e.test)
		}
	}
}

var benchmarkCommand = regexp.MustCompile(`go test (\./\S+) .*-bench[ =]'?([\w|]+)`)

func TestNamedBenchmarksExist(t *testing.T) {
	named := benchmarkCommand.FindAllStringSubmatch(strings.Join(commandsAndSpecs(t), "\n"), -1)
	for _, match := range named {
		for name := range strings.SplitSeq(match[2], "|") {
			if !hasFunction(t, match[1], `Benchmark\w*`+name+`\w*`) {
				t.Errorf("%s has no benchmark %s", match[1], name)
			}
		}
	}
	if len(named) == 0 {
		t.Error("the manual names no benchmark")
	}
}
