package aggregate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/fedsub/fedsub/aggregate/internal/tensorfile"
	"github.com/fedsub/fedsub/aggregate/weights"
)

// output is the model that a job writes: one file, or a folder in the likeness of the template.
type output struct {
	*tensorfile.Layout
	path   string
	format weights.Format
	sync   bool
	shards []tensorfile.Shard
	// copied are the template's files that hold no values, such as its configuration and its index.
	copied   []string
	template *input

	// prepared means that PrepareParts has made the files, and has copied those that hold no values.
	prepared bool
	// created and made are the weight files and all else that discard removes.
	created []*tensorfile.Writer
	made    []string
}

// layOutput plans the output, and gives each of the model's tensors the type that it will have there.
func layOutput(r Request, template *input, file *tensorfile.File, m *model) (*output, error) {
	o := &output{path: r.Output, format: cmp.Or(r.Format, weights.Format(file.Format)), sync: r.Sync, template: template}
	whole := tensorfile.Shard{Format: string(o.format), Frame: file.Frame, Tensors: len(m.tensors)}
	switch {
	case o.format != weights.Folder:
		o.shards = []tensorfile.Shard{whole}
	case file.Format == tensorfile.Folder:
		if err := template.findMissing(); err != nil {
			return nil, err
		}
		o.shards, o.copied = file.Shards, slices.Concat(file.Indexes, file.Others)
	default:
		whole.Name, whole.Format = "model."+file.Format, file.Format
		o.shards = []tensorfile.Shard{whole}
	}
	var err error
	o.Layout, err = tensorfile.LayShards(o.shards, m.tensors)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", r.Output, err)
	}
	return o, nil
}

func (o *output) create() error {
	for i, w := range o.Writers {
		path, err := o.prepare(o.shards[i].Name)
		if err == nil {
			err = w.Create(path, o.sync)
		}
		if err != nil {
			return err
		}
		o.created = append(o.created, w)
	}
	return nil
}

// prepare returns the path of one of the output's files, and makes the folders that lead to it.
func (o *output) prepare(name string) (string, error) {
	if o.format != weights.Folder {
		return o.path, nil
	}
	return o.pathOf(name), o.makeFolder(filepath.Dir(name))
}

// pathOf returns the path of one of the output's files. A lone file has no name.
func (o *output) pathOf(name string) string {
	if o.format != weights.Folder {
		return o.path
	}
	return filepath.Join(o.path, name)
}

func (o *output) makeFolder(name string) error {
	if name != "." {
		if err := o.makeFolder(filepath.Dir(name)); err != nil {
			return err
		}
	}
	path := filepath.Join(o.path, name)
	err := os.Mkdir(path, 0o777)
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	if err == nil {
		o.made = append(o.made, path)
	}
	return err
}

func (o *output) finish(ctx context.Context) (weights.Digest, error) {
	var files []weights.FileDigest
	for i, w := range o.Writers {
		blocks, err := w.Finish(ctx)
		if err != nil {
			return weights.Digest{}, err
		}
		files = append(files, weights.FileDigest{Name: o.shards[i].Name, Size: w.Size(), Blocks: blocks})
	}
	if o.format != weights.Folder {
		return weights.Digest{Size: files[0].Size, Blocks: files[0].Blocks}, nil
	}
	for _, name := range o.copied {
		if !o.prepared {
			if err := o.copyFromTemplate(name); err != nil {
				return weights.Digest{}, err
			}
		}
		file, err := o.digestOfCopy(ctx, name)
		if err != nil {
			return weights.Digest{}, err
		}
		files = append(files, file)
	}
	return weights.DigestOfFiles(files), o.syncFolders()
}

func (o *output) copyFromTemplate(name string) error {
	source, err := new(tensorfile.Budget).OpenSource(filepath.Join(o.template.Path, name))
	if err != nil {
		return o.template.fault(fmt.Errorf("%s: %w", name, err))
	}
	defer source.Close()
	path, err := o.prepare(name)
	if err != nil {
		return err
	}
	o.made = append(o.made, path)
	return writeFile(path, io.NewSectionReader(source, 0, source.Size), o.sync)
}

// digestOfCopy fails if a copied file is not what the template's digest says.
func (o *output) digestOfCopy(ctx context.Context, name string) (file weights.FileDigest, err error) {
	file.Name = name
	file.Size, file.Blocks, err = tensorfile.Sum(ctx, o.pathOf(name))
	if err == nil && o.template.Digest != nil {
		if mismatch := o.template.compare(name, file.Size, file.Blocks); mismatch != nil {
			return file, o.template.fault(mismatch)
		}
	}
	return file, err
}

func writeFile(path string, content io.Reader, sync bool) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	if err == nil && sync {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}

// syncFolders makes the names in the output durable.
func (o *output) syncFolders() error {
	if !o.sync {
		return nil
	}
	return filepath.WalkDir(o.path, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() {
			return err
		}
		folder, err := os.Open(path)
		if err != nil {
			return err
		}
		_ = folder.Sync() // some filesystems cannot, and the digest still tells what is missing
		return folder.Close()
	})
}

func (o *output) discard() {
	for _, w := range o.created {
		w.Discard()
	}
	for _, path := range slices.Backward(o.made) {
		_ = os.Remove(path)
	}
}
