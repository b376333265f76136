package ids

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/google/uuid"
)

func TestAnIDNamesAFile(t *testing.T) {
	if err := os.WriteFile(filepath.Join(t.TempDir(), uuid.NewString()), nil, 0o600); err != nil {
		t.Fatal(err)
	}
}
