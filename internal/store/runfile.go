package store

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"io/fs"

	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/sys"
)

// A run.json repeats in every group what the group inherits, so a spec of 1 MB can make one of
// 256 MB. It is therefore written and read one group at a time.

// Open implements sys.Streamer.
func (a anchored) Open(path string) (io.ReadCloser, error) { return sys.OpenFile(a.FS, path) }

// CreateWith implements sys.Streamer.
func (a anchored) CreateWith(path string, write func(io.Writer) error) error {
	if err := a.checkClock(); err != nil {
		return err
	}
	return sys.CreateWith(a.FS, path, write)
}

// publish writes the run's run.json, and reports whether others can see that, even if it failed.
func (r *Run) publish() (published bool, err error) {
	files, path := r.Home.FS, r.Path("run.json")
	staged := r.Path("." + r.Home.Nonce() + ".tmp")
	if err := sys.CreateWith(files, staged, r.encode); err != nil {
		return false, err
	}
	err = files.Link(staged, path)
	_ = files.Remove(staged)
	// This process made the run's folder, so a name that is taken is NFS repeating the request.
	if err == nil || errors.Is(err, fs.ErrExist) {
		return true, files.SyncDir(r.Path())
	}
	file, openErr := sys.OpenFile(files, path)
	if openErr != nil {
		return false, err
	}
	_ = file.Close()
	return true, err
}

// encode writes the same bytes as json.MarshalIndent does with an indent of one space.
func (r *Run) encode(w io.Writer) error {
	outline := r.Run
	outline.Spec.Groups = []spec.Group{}
	data, err := json.MarshalIndent(outline, "", " ")
	if err != nil {
		return err
	}
	// No JSON string holds a bare line break, so a user's text cannot match this.
	const opening = "\n  \"groups\": ["
	before, after, _ := bytes.Cut(data, []byte(opening))

	out := bufio.NewWriter(w) // it keeps the first error for Flush
	_, _ = out.Write(before)
	_, _ = out.WriteString(opening)
	const indent = "   "
	separator := "\n"
	for i := range r.Spec.Groups {
		group, err := json.MarshalIndent(&r.Spec.Groups[i], indent, " ")
		if err != nil {
			return err
		}
		_, _ = out.WriteString(separator + indent)
		if _, err := out.Write(group); err != nil {
			return err
		}
		separator = ",\n"
	}
	_, _ = out.WriteString("\n  ")
	_, _ = out.Write(after)
	return out.Flush()
}

// smallRunFile is the size up to which a run.json is decoded in one piece, which is quicker.
const smallRunFile = 64 << 10

// errNotJSON stands for a run.json that could be read but not decoded.
var errNotJSON = errors.New("not the JSON of a run")

// read fills in r from a run.json. After errNotJSON, r still holds the fields that could be decoded.
func (r *Run) read(path string) error {
	file, err := sys.OpenFile(r.Home.FS, path)
	if err != nil {
		return err
	}
	defer file.Close()
	start, err := io.ReadAll(io.LimitReader(file, smallRunFile))
	if err != nil {
		return err
	}
	if len(start) < smallRunFile {
		err = json.Unmarshal(start, r)
	} else {
		err = r.decodeByGroup(json.NewDecoder(io.MultiReader(bytes.NewReader(start), file)))
	}
	if err != nil && !sys.Transient(err) {
		return errNotJSON
	}
	return err
}

// decodeByGroup decodes a large run.json, and keeps one copy of each text that its groups repeat.
func (r *Run) decodeByGroup(in *json.Decoder) error {
	readGroup := func() error {
		var group spec.Group
		if err := in.Decode(&group); err != nil {
			return err
		}
		shareTexts(&group)
		r.Spec.Groups = append(r.Spec.Groups, group)
		return nil
	}
	readGroups := func() error { return decodeItems(in, '[', readGroup) }
	readSpec := func() error { return decodeObject(in, &r.Spec, "groups", readGroups) }
	if err := decodeObject(in, r, "spec", readSpec); err != nil {
		return err
	}
	_, err := in.Token()
	switch {
	case errors.Is(err, io.EOF):
		return nil
	case err == nil:
		return errNotJSON // something follows the record
	}
	return err
}

// decodeObject decodes the next object into a struct, but leaves the value of one key to readLarge.
func decodeObject(in *json.Decoder, into any, largeKey string, readLarge func() error) error {
	return decodeItems(in, '{', func() error {
		token, err := in.Token()
		if err != nil {
			return err
		}
		key, _ := token.(string)
		if key == largeKey {
			return readLarge()
		}
		var value json.RawMessage
		if err := in.Decode(&value); err != nil {
			return err
		}
		field, err := json.Marshal(map[string]json.RawMessage{key: value})
		if err != nil {
			return err
		}
		return json.Unmarshal(field, into)
	})
}

// decodeItems calls readItem for each item of the next list or object.
func decodeItems(in *json.Decoder, opening json.Delim, readItem func() error) error {
	token, err := in.Token()
	if err != nil {
		return err
	}
	if token != opening {
		return errNotJSON
	}
	for in.More() {
		if err := readItem(); err != nil {
			return err
		}
	}
	_, err = in.Token()
	return err
}
