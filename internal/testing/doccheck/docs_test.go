package doccheck_test

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	goBlock  = regexp.MustCompile("(?s)```go\n(.*?)```")
	link     = regexp.MustCompile(`\]\(([^):]+)\)`)
	heading  = regexp.MustCompile(`(?m)^#+ (.*)$`)
	spacing  = regexp.MustCompile(`\s+`)
	unwanted = regexp.MustCompile(`[^\pL\pN _-]`)
)

// filesEndingIn returns the text of the repository's files, by path.
func filesEndingIn(t *testing.T, suffix string) map[string]string {
	t.Helper()
	repository, files := os.DirFS(root), map[string]string{}
	err := fs.WalkDir(repository, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && name != "." && strings.HasPrefix(entry.Name(), ".") {
			return fs.SkipDir
		}
		if err != nil || !strings.HasSuffix(name, suffix) {
			return err
		}
		data, err := fs.ReadFile(repository, name)
		files[name] = string(data)
		return err
	})
	if err != nil || len(files) == 0 {
		t.Fatalf("found %d %s files: %v", len(files), suffix, err)
	}
	return files
}

func squeeze(code string) string { return strings.TrimSpace(spacing.ReplaceAllString(code, " ")) }

// isExcerpt reports whether source has the parts of block, between its
// "// ..." lines, in order.
func isExcerpt(block, source string) (found bool) {
	for part := range strings.SplitSeq(block, "// ...\n") {
		if _, source, found = strings.Cut(source, squeeze(part)); !found {
			return false
		}
	}
	return true
}

func TestCodeInTheDocsComesFromFilesThatAreCompiled(t *testing.T) {
	var sources []string
	for _, source := range filesEndingIn(t, ".go") {
		sources = append(sources, squeeze(source))
	}
	blocks := 0
	for name, page := range filesEndingIn(t, ".md") {
		for _, match := range goBlock.FindAllStringSubmatch(page, -1) {
			if blocks++; !slices.ContainsFunc(sources, func(source string) bool { return isExcerpt(match[1], source) }) {
				t.Errorf("%s has code that no Go file has:\n%s", name, match[1])
			}
		}
	}
	if blocks == 0 {
		t.Error("the docs have no code")
	}
}

func TestLinksInTheDocsLeadSomewhere(t *testing.T) {
	pages := filesEndingIn(t, ".md")
	for name, page := range pages {
		for _, match := range link.FindAllStringSubmatch(goBlock.ReplaceAllString(page, ""), -1) {
			file, anchor, _ := strings.Cut(match[1], "#")
			if file == "" {
				file = path.Base(name)
			}
			file = path.Join(path.Dir(name), file)
			_, err := os.Stat(path.Join(root, file))
			if err != nil || anchor != "" && !slices.ContainsFunc(heading.FindAllStringSubmatch(pages[file], -1), func(h []string) bool {
				return strings.ReplaceAll(unwanted.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-") == anchor
			}) {
				t.Errorf("%s links to %s, which does not exist", name, match[1])
			}
		}
	}
}
