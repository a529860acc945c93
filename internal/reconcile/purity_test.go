package reconcile

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/backend/kind"
)

const module = "github.com/fedsub/fedsub/"

// pure lists the packages that decide, and those of values that they may use, under internal.
var pure = []string{
	"reconcile", "reconcile/place", "reconcile/rent", "round/closing", "round/clients",
	"record", "backend/array", "backend/listing", "backend/kind", "backend/rental/money", "backend/rental/offer", "sys/identity", "privacy",
}

// mayImport is all else that they may import. They use only the types of spec and weights.
var mayImport = []string{
	"cmp", "crypto/hmac", "crypto/sha256", "encoding/binary", "errors", "fmt", "iter", "maps", "math", "math/rand/v2", "reflect", "regexp", "slices", "sort", "strconv", "strings", "time",
	"github.com/dustin/go-humanize/english", "github.com/zeebo/xxh3", "gonum.org/v1/gonum/floats", "gonum.org/v1/gonum/stat",
	module + "allocate", module + "aggregate/weights", module + "internal/spec",
}

// inspect calls visit for every node in the source, not the tests, of the packages.
func inspect(t *testing.T, packages []string, visit func(at token.Position, node ast.Node)) {
	fset := token.NewFileSet()
	for _, name := range packages {
		paths, _ := filepath.Glob(filepath.Join("..", name, "*.go"))
		if len(paths) == 0 {
			t.Fatalf("there is no package %s", name)
		}
		for _, path := range slices.DeleteFunc(paths, func(path string) bool { return strings.HasSuffix(path, "_test.go") }) {
			file, err := parser.ParseFile(fset, path, nil, 0)
			if err != nil {
				t.Fatal(err)
			}
			for node := range ast.Preorder(file) {
				visit(fset.Position(node.Pos()), node)
			}
		}
	}
}

// qualified returns a name such as time.Now, if the node is one.
func qualified(node ast.Node) string {
	if selector, ok := node.(*ast.SelectorExpr); ok {
		return types.ExprString(selector)
	}
	return ""
}

func TestDecisionsHaveNoEffectsAndNoClock(t *testing.T) {
	forbidden := []string{"time.Now", "time.Since", "time.Until", "time.Sleep", "time.After", "spec.Load", "spec.LoadConfig", "weights.Sum"}
	inspect(t, pure, func(at token.Position, node ast.Node) {
		if spec, ok := node.(*ast.ImportSpec); ok {
			path, _ := strconv.Unquote(spec.Path.Value)
			if !slices.Contains(mayImport, path) && !slices.Contains(pure, strings.TrimPrefix(path, module+"internal/")) {
				t.Errorf("%s imports %s; read it in package control, and put it in the snapshot", at, path)
			}
		}
		if name := qualified(node); slices.Contains(forbidden, name) || strings.HasPrefix(name, "rand.") && name != "rand.NewChaCha8" {
			t.Errorf("%s uses %s", at, name)
		}
	})
}

func TestDecisionsNameNoBackend(t *testing.T) {
	deciding := []string{"reconcile", "reconcile/place", "reconcile/rent", "control", "record", "round", "round/closing", "round/clients", "worker/agent"}
	inspect(t, deciding, func(at token.Position, node ast.Node) {
		name := qualified(node)
		if literal, ok := node.(*ast.BasicLit); ok && literal.Kind == token.STRING {
			name = "spec." + strings.Trim(literal.Value, `"`)
		}
		for _, backend := range kind.All {
			if strings.EqualFold(name, "spec."+backend.Name) {
				t.Errorf("%s names the backend %s; ask package kind what it can do", at, backend.Name)
			}
		}
	})
}
