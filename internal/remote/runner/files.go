package runner

import (
	"encoding/json"
	"fmt"
	"os"
	"time"
)

// replace writes a file by renaming, so that no reader sees half of it.
func replace(file string, data []byte) error {
	staged := fmt.Sprintf("%s.%d.%d.tmp", file, os.Getpid(), time.Now().UnixNano())
	if err := os.WriteFile(staged, data, 0o600); err != nil {
		_ = os.Remove(staged)
		return err
	}
	return os.Rename(staged, file)
}

// save is replace for a value in JSON, and load reads that.
func save(file string, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return replace(file, data)
}

func load(file string, value any) error {
	data, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, value)
}
