package larderhttp

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"log/slog"
	"os"
	"sync"
)

// buildVersion returns the default Version. It is a hash of the executable, since the
// commit that Go records is missing from go run and -buildvcs=false, and says nothing
// of uncommitted changes.
func buildVersion(log *slog.Logger) string {
	sum, err := executableHash()
	if err != nil {
		log.Warn("larderhttp: the executable cannot be read, so this process shares no responses with others; set CacheOptions.Version", "error", err)
		return rand.Text()
	}
	return "build " + sum
}

var executableHash = sync.OnceValues(func() (string, error) {
	// On Linux this is the running program, even if a deployment has replaced its file.
	if sum, err := hashFile("/proc/self/exe"); err == nil {
		return sum, nil
	}
	path, err := os.Executable()
	if err != nil {
		return "", err
	}
	return hashFile(path)
})

func hashFile(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	sum := sha256.New()
	if _, err := io.Copy(sum, file); err != nil {
		return "", err
	}
	return hex.EncodeToString(sum.Sum(nil)), nil
}
