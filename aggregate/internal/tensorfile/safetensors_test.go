package tensorfile

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

func TestFilesWithOneHeaderAreEachReadAndChecked(t *testing.T) {
	budget, dir := NewBudget(4), t.TempDir()
	open := func(name, tensor string, data []byte) (*File, error) {
		path := filepath.Join(dir, name)
		header := `{"__metadata__":{"k":"v"},` + entry(tensor, 2, 0, 2) + "}"
		if err := os.WriteFile(path, append(safetensorsFile(header, 0), data...), 0o600); err != nil {
			t.Fatal(err)
		}
		return budget.Open(path)
	}
	for i, tensor := range []string{"a", "a", "b", "b"} {
		f, err := open(fmt.Sprint(i), tensor, []byte{0, byte(i)})
		if err != nil {
			t.Fatal(err)
		}
		first, values := &f.Tensors[0], make([]byte, 2)
		err = first.Source.read(values, first.offset)
		if err != nil || first.Name != tensor || values[1] != byte(i) || f.Metadata["k"] != "v" {
			t.Errorf("file %d has %s = %v, and %v: %v", i, first.Name, values, f.Metadata, err)
		}
		first.Name, f.Metadata["k"] = "changed", "changed" // the next file must not see that
		f.Close()
	}
	if _, err := open("short", "b", []byte{0}); !errors.Is(err, errCutOff) {
		t.Errorf("a file that is cut off gave %v", err)
	}
}
