package tensorfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
)

const byteOrderMark = "\ufeff"

// parseIndex reads Hugging Face's {"weight_map": {tensor: shard}}. Its total_size is ignored, since
// producers disagree on the meaning.
func (f *File) parseIndex(b *Budget) error {
	source := f.Sources[0]
	if source.Size > maxHeader {
		return fmt.Errorf("an index may have at most %d MiB", maxHeader>>20)
	}
	text := make([]byte, source.Size)
	if err := source.read(text, 0); err != nil {
		return err
	}
	var index struct {
		WeightMap json.RawMessage `json:"weight_map"`
	}
	if json.Unmarshal(bytes.TrimPrefix(text, []byte(byteOrderMark)), &index) != nil || index.WeightMap == nil {
		return errors.New(`not a weight file: JSON must be a sharded index, with a "weight_map"`)
	}
	shardOf, shards := map[string]string{}, map[string]bool{}
	err := eachField(index.WeightMap, func(name string, value json.RawMessage) error {
		var shard string
		if json.Unmarshal(value, &shard) != nil || len(shard) > maxName || !filepath.IsLocal(shard) {
			return &TensorError{name, errors.New("its shard must be a file in the index's folder")}
		}
		shardOf[name], shards[shard] = shard, true
		return nil
	})
	if err != nil {
		return err
	}
	if len(shards) == 0 || len(shards) > maxShards {
		return fmt.Errorf("the index names %d shards; want 1 to %d", len(shards), maxShards)
	}
	for _, shard := range slices.Sorted(maps.Keys(shards)) {
		if err := f.addShard(b, shard, shardOf); err != nil {
			if tensor, ok := errors.AsType[*TensorError](err); ok {
				return &TensorError{tensor.Name, fmt.Errorf("shard %q: %w", shard, tensor.Err)}
			}
			return fmt.Errorf("shard %q: %w", shard, err)
		}
	}
	if len(shardOf) > 0 {
		name := slices.Min(slices.Collect(maps.Keys(shardOf)))
		return &TensorError{name, fmt.Errorf("the index puts it in %q, which lacks it", shardOf[name])}
	}
	return nil
}

// addShard takes in a shard's tensors, and crosses them off in shardOf.
func (f *File) addShard(b *Budget, name string, shardOf map[string]string) error {
	shard, err := b.open(filepath.Join(filepath.Dir(f.Sources[0].path), name), false)
	if err != nil {
		return err
	}
	shard.Sources[0].Name = name
	f.Sources = append(f.Sources, shard.Sources...)
	f.Shards = append(f.Shards, Shard{Name: name, Format: shard.Format, Frame: shard.Frame, Tensors: len(shard.Tensors)})
	if f.Format == "" {
		f.Format, f.Frame = shard.Format, shard.Frame
	}
	for _, t := range shard.Tensors {
		if shardOf[t.Name] != name {
			return &TensorError{t.Name, errors.New("the index does not put it in this shard")}
		}
		delete(shardOf, t.Name)
	}
	f.Tensors = append(f.Tensors, shard.Tensors...)
	return nil
}
