package graftbox_test

import (
	"encoding/json"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const module = "github.com/graftbox/graftbox"

var goBlock = regexp.MustCompile("(?ms)^ *```go\n(.*?)^ *```$")

// docImports are the packages that a block may use without importing them.
func docImports() map[string]string {
	paths := strings.Fields(`bufio bytes cmp context crypto/sha256 database/sql encoding/binary encoding/json errors flag fmt io
		iter log log/slog maps math net/http os os/signal path/filepath slices strconv strings sync syscall testing time
		golang.org/x/sync/errgroup github.com/prometheus/client_golang/prometheus github.com/prometheus/client_golang/prometheus/promhttp`)
	for _, pkg := range strings.Fields(". branded bus metrics outbox outboxtest remote rollup sqlite volume worker") {
		paths = append(paths, path.Join(module, pkg))
	}
	byName := map[string]string{"sqlite3": "github.com/ncruces/go-sqlite3"}
	for _, p := range paths {
		byName[path.Base(p)] = p
	}
	return byName
}

// asFile makes a Go file of a block, which is one already or a list of declarations.
// Errors in it point at the page.
func asFile(t *testing.T, block, position string) string {
	body := "//line " + position + "\n" + block
	if regexp.MustCompile(`(?m)^package `).MatchString(block) {
		return body
	}
	file, err := parser.ParseFile(token.NewFileSet(), "", "package snippet\n"+body, 0)
	require.NoError(t, err, "a Go block must be a whole file or a list of top-level declarations")
	known, used := docImports(), map[string]bool{}
	ast.Inspect(file, func(n ast.Node) bool {
		if selector, ok := n.(*ast.SelectorExpr); ok {
			if name, ok := selector.X.(*ast.Ident); ok && name.Obj == nil && known[name.Name] != "" {
				used[fmt.Sprintf("%q", known[name.Name])] = true
			}
		}
		return true
	})
	for _, own := range file.Imports {
		delete(used, own.Path.Value)
	}
	return "package snippet\nimport (\n" + strings.Join(slices.Sorted(maps.Keys(used)), "\n") + "\n)\n" + body
}

func TestGoCodeInTheDocsCompiles(t *testing.T) {
	root, err := os.Getwd()
	require.NoError(t, err)
	pages, err := filepath.Glob("docs/*.md")
	require.NoError(t, err)
	top, err := filepath.Glob("*.md")
	require.NoError(t, err)

	// An overlay puts each block in the module as a package, and writes nothing there.
	scratch, overlay := t.TempDir(), map[string]string{}
	var packages []string
	for _, page := range append(pages, top...) {
		text, err := os.ReadFile(page)
		require.NoError(t, err)
		for _, match := range goBlock.FindAllSubmatchIndex(text, -1) {
			position := fmt.Sprintf("%s:%d", filepath.Join(root, page), 1+strings.Count(string(text[:match[2]]), "\n"))
			name := fmt.Sprintf("docblock%d", len(packages))
			source := filepath.Join(scratch, name+".go")
			require.NoError(t, os.WriteFile(source, []byte(asFile(t, string(text[match[2]:match[3]]), position)), 0o600))
			overlay[filepath.Join(root, name, "block.go")] = source
			packages = append(packages, "./"+name)
		}
	}
	require.NotEmpty(t, packages)
	encoded, err := json.Marshal(map[string]any{"Replace": overlay})
	require.NoError(t, err)
	overlayFile := filepath.Join(scratch, "overlay.json")
	require.NoError(t, os.WriteFile(overlayFile, encoded, 0o600))

	// This compiles as go build does, and links nothing.
	output, err := exec.CommandContext(t.Context(), "go", append([]string{"list", "-export", "-overlay", overlayFile}, packages...)...).CombinedOutput()
	require.NoError(t, err, "%s", output)
}
