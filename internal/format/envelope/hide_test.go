package envelope

import (
	"encoding/json"
	"strings"
	"testing"
)

// The vectors were computed with Python's hmac module.
func TestHiddenIDsMatchTheVectorsOfVersion1(t *testing.T) {
	var vectors struct {
		Secret, Fingerprint string
		Hidden              map[string]string
	}
	if err := json.Unmarshal(sample("hide-v1.json"), &vectors); err != nil || len(vectors.Hidden) == 0 {
		t.Fatalf("no vectors: %v", err)
	}
	h := must(NewHider([]byte(vectors.Secret)))
	for id, want := range vectors.Hidden {
		if got := h.Hide(id); got != want {
			t.Errorf("Hide(%q) = %s, want %s", id, got, want)
		}
	}
	if got := h.Fingerprint(); got != vectors.Fingerprint || got == must(NewHider(oldKey.Secret)).Fingerprint() {
		t.Errorf("the fingerprint is %s, want %s for this secret alone", got, vectors.Fingerprint)
	}
}

func TestWithoutASecretNothingIsHidden(t *testing.T) {
	if h := must(NewHider(nil)); h != nil || h.Hide("42") != "42" || h.Fingerprint() != "" {
		t.Errorf("got %v", h)
	}
}

func TestAShortSecretIsRefusedAndNotShown(t *testing.T) {
	if _, err := NewHider([]byte("hunter2-hunter2")); err == nil || !strings.Contains(err.Error(), "at least 16") || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v", err)
	}
}
