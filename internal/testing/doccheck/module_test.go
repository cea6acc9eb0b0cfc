package doccheck_test

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const root = "../../.."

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
