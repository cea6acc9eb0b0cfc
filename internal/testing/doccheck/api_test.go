package doccheck_test

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/larder-cache/larder/internal/testing/doccheck"
)

const (
	module = "github.com/larder-cache/larder"
	root   = "../../.."
)

func goList(t *testing.T, args ...string) []string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "go", append([]string{"list"}, args...)...)
	cmd.Dir, cmd.Stderr = root, t.Output()
	out, err := cmd.Output()
	if err != nil {
		t.Fatal(err)
	}
	return strings.Split(strings.TrimSpace(string(out)), "\n")
}

func TestTheRootPackageLinksNoDatabaseMetricsOrCommandLineLibrary(t *testing.T) {
	packages := goList(t, "-deps", ".")
	if !slices.Contains(packages, "github.com/redis/go-redis/v9") {
		t.Fatalf("the list of dependencies is incomplete: %q", packages)
	}
	for _, path := range packages {
		for _, unwanted := range []string{"jackc", "prometheus", "opentelemetry", "spf13"} {
			if strings.Contains(path, unwanted) {
				t.Errorf("it links %s", path)
			}
		}
	}
}

func TestTheModuleCanBeInstalledByItsPath(t *testing.T) {
	if data, err := os.ReadFile(root + "/go.mod"); err != nil || strings.Contains(string(data), "replace") {
		t.Errorf("go install refuses a go.mod with a replace directive (%v)", err)
	}
}

func TestTheExportedAPIMatchesItsListing(t *testing.T) {
	exportData := map[string]string{}
	var public []string
	for _, line := range goList(t, "-export", "-f", "{{.Name}} {{.ImportPath}} {{.Export}}", "./...") {
		fields := strings.SplitN(line+" ", " ", 3)
		exportData[fields[1]] = strings.TrimSpace(fields[2])
		if fields[0] != "main" && !strings.Contains(fields[1], "/internal/") {
			public = append(public, fields[1])
		}
	}
	packages := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(exportData[path]) })

	var lines []string
	for _, path := range public {
		pkg, err := packages.Import(path)
		if err != nil {
			t.Fatal(err)
		}
		for _, name := range pkg.Scope().Names() {
			if object := pkg.Scope().Lookup(name); object.Exported() {
				lines = append(lines, describe(object)...)
			}
		}
	}
	for _, line := range lines {
		if strings.Contains(line, "internal/") || strings.Contains(line, "otter") {
			t.Errorf("an internal type is exposed: %s", line)
		}
	}
	doccheck.CheckListing(t, root+"/api/go.txt", lines)
}

func text(t types.Type) string {
	return types.TypeString(t, func(p *types.Package) string {
		if strings.HasPrefix(p.Path(), module) && !strings.Contains(p.Path(), "/internal/") {
			return p.Name()
		}
		return p.Path()
	})
}

// describe returns one line for each thing about object that a program can rely on.
func describe(object types.Object) []string {
	name := object.Pkg().Name() + "." + object.Name()
	switch object := object.(type) {
	case *types.Const:
		return []string{fmt.Sprintf("%s: const %s = %s", name, text(object.Type()), object.Val())}
	case *types.TypeName:
		return describeType(name, object.Type())
	}
	return []string{name + ": " + text(object.Type())}
}

func describeType(name string, t types.Type) []string {
	kind := text(t.Underlying()) // an interface is listed whole, since a new method breaks it
	var lines []string
	if fields, ok := t.Underlying().(*types.Struct); ok {
		kind = "struct"
		for i := range fields.NumFields() {
			if field := fields.Field(i); field.Exported() {
				lines = append(lines, strings.TrimSpace(fmt.Sprintf("%s.%s: field %s %s", name, field.Name(), text(field.Type()), fields.Tag(i))))
			}
		}
	}
	for method := range types.NewMethodSet(types.NewPointer(t)).Methods() {
		if method.Obj().Exported() {
			lines = append(lines, fmt.Sprintf("%s.%s: %s", name, method.Obj().Name(), text(method.Type())))
		}
	}
	return append(lines, fmt.Sprintf("%s: type %s", text(t), kind))
}
