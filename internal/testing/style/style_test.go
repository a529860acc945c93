// Package style holds the project's Go files to the habits that no linter checks. It has only tests.
package style

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"
)

func TestNoHeaderChangesAVariable(t *testing.T) {
	fset, files := token.NewFileSet(), 0
	err := filepath.WalkDir("../../..", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") {
			return err
		}
		file, err := parser.ParseFile(fset, path, nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		files++
		for node := range ast.Preorder(file) {
			if first := headerOf(node); first != nil && !isDeclaration(first) {
				t.Errorf("%s: give this step a line of its own", fset.Position(first.Pos()))
			}
		}
		return nil
	})
	if err != nil || files == 0 {
		t.Fatalf("%d files were read: %v", files, err)
	}
}

// headerOf returns the statement before the condition of an if or a switch, or nil.
func headerOf(node ast.Node) ast.Stmt {
	switch node := node.(type) {
	case *ast.IfStmt:
		return node.Init
	case *ast.SwitchStmt:
		return node.Init
	}
	return nil
}

func isDeclaration(statement ast.Stmt) bool {
	assignment, ok := statement.(*ast.AssignStmt)
	return ok && assignment.Tok == token.DEFINE
}
