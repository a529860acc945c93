package tensorfile

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// Folder is the format of a model that is a folder, as Hugging Face's libraries save one.
const Folder = "folder"

// maxFolderFiles bounds the walk through a folder that is not a model at all.
const maxFolderFiles = 2 * maxShards

// Shard is one of the files that hold a model's values.
type Shard struct {
	// Name is its path from the model's folder, or from its index.
	Name   string
	Format string
	Frame
	// Tensors is how many of the model's tensors, in order, it holds. Prefix is what their names have before its own.
	Tensors int
	Prefix  string
}

// ListFolder returns the paths, in order, of the files under dir that can be part of a model. It follows
// links to files, as a Hugging Face cache has, and passes over what is hidden and a Trainer's checkpoints.
func ListFolder(dir string) (names []string, err error) {
	err = fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		hidden := strings.HasPrefix(entry.Name(), ".")
		switch {
		case entry.IsDir() && (hidden || trainerFolder.MatchString(name)):
			return fs.SkipDir
		case entry.IsDir() || hidden:
			return nil
		case len(names) == maxFolderFiles:
			return fmt.Errorf("it has more than %d files; name the folder that holds only the model", maxFolderFiles)
		}
		names = append(names, name)
		return nil
	})
	slices.Sort(names)
	return names, err
}

var (
	trainerFolder = regexp.MustCompile(`^(checkpoint-\d+|runs)$`)
	// weightsName matches the file, or the index, of one set of weights. Its groups are the set's name and its format.
	weightsName = regexp.MustCompile(`^(.+?)\.(safetensors|bin)(?:\.index\.json)?$`)
	shardName   = regexp.MustCompile(`-\d+-of-\d+\.\w+$`)
	// otherCopy matches the same weights once more, as some repositories have them.
	otherCopy = regexp.MustCompile(`^consolidated|\.(fp16|bf16|fp32|non_ema)(\.|-|$)`)
	// looseWeights matches a file that a folder may have in place of those.
	looseWeights = regexp.MustCompile(`\.(pt|pth|ckpt|npz|bin)$`)
	// anyWeights matches whatever may hold weights or an optimizer's state, which would go stale in a copy.
	anyWeights = regexp.MustCompile(`\.(safetensors|bin|pt|pth|ckpt|npz|h5|msgpack|ot|onnx|onnx_data|gguf|tflite)(\.index\.json)?$`)
)

// weightSets picks, from a folder's files, the one to open for each set of weights. The keys are the
// same for a model however it is cut into shards, and in either format.
func weightSets(names []string) map[string]string {
	sets := map[string]string{}
	for _, name := range names {
		match := weightsName.FindStringSubmatch(path.Base(name))
		if match == nil || shardName.MatchString(name) || otherCopy.MatchString(match[1]) {
			continue
		}
		isTorch := match[2] == "bin"
		if isTorch && !strings.HasSuffix(match[1], "model") { // such as training_args.bin
			continue
		}
		key := path.Join(path.Dir(name), strings.Replace(match[1], "pytorch_model", "model", 1))
		if chosen, taken := sets[key]; !taken || preference(name) > preference(chosen) {
			sets[key] = name
		}
	}
	loose := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !looseWeights.MatchString(name) })
	if len(sets) == 0 && len(loose) == 1 {
		sets["model"] = loose[0]
	}
	return sets
}

// preference follows transformers: safetensors before torch's format, and one file before an index.
func preference(name string) (rank int) {
	if strings.Contains(path.Base(name), ".safetensors") {
		rank += 2
	}
	if !strings.HasSuffix(name, ".json") {
		rank++
	}
	return rank
}

// openFolder reads the tables of all of a folder's weights as those of one file. Where it has several
// sets, as a diffusion pipeline does, each tensor's name starts with its set's.
func (b *Budget) openFolder(dir string) (*File, error) {
	names, err := ListFolder(dir)
	if err != nil {
		return nil, err
	}
	sets := weightSets(names)
	if len(sets) == 0 {
		return nil, errors.New("the folder holds no weights, such as model.safetensors or its index; save the model with save_pretrained")
	}
	f := &File{Format: Folder, Dir: dir}
	for _, key := range slices.Sorted(maps.Keys(sets)) {
		prefix := ""
		if len(sets) > 1 {
			prefix = key + ":"
		}
		if err := f.addSet(b, sets[key], prefix); err != nil {
			f.Close()
			return nil, within(sets[key], err)
		}
	}
	for _, name := range names {
		isRead := slices.ContainsFunc(f.Sources, func(s *Source) bool { return s.Name == name })
		if !isRead && !anyWeights.MatchString(name) {
			f.Others = append(f.Others, name)
		}
	}
	if err := f.validate(); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

func (f *File) addSet(b *Budget, name, prefix string) error {
	set, err := b.open(filepath.Join(f.Dir, name), true)
	if err != nil {
		return err
	}
	if len(f.Sources) == 0 {
		f.Frame = set.Frame
	}
	set.Sources[0].Name = path.Base(name)
	if len(set.Shards) == 0 {
		set.Shards = []Shard{{Name: path.Base(name), Format: set.Format, Frame: set.Frame, Tensors: len(set.Tensors)}}
	} else {
		f.Indexes = append(f.Indexes, name)
	}
	for _, source := range set.Sources {
		source.Name = path.Join(path.Dir(name), source.Name)
		f.Sources = append(f.Sources, source)
	}
	for _, shard := range set.Shards {
		shard.Name, shard.Prefix = path.Join(path.Dir(name), shard.Name), prefix
		f.Shards = append(f.Shards, shard)
	}
	for _, t := range set.Tensors {
		t.Name = prefix + t.Name
		f.Tensors = append(f.Tensors, t)
	}
	return nil
}

// within names the file of a model in which a fault lies.
func within(name string, err error) error {
	if tensor, ok := errors.AsType[*TensorError](err); ok {
		return &TensorError{tensor.Name, fmt.Errorf("%s: %w", name, tensor.Err)}
	}
	return fmt.Errorf("%s: %w", name, err)
}
