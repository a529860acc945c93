// Package synced lists the files that a group's sync sends to another machine.
package synced

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"github.com/fedsub/fedsub/internal/codesnapshot"
	"github.com/fedsub/fedsub/internal/remote/transport"
	"github.com/fedsub/fedsub/internal/spec"
)

// Files are those of one group. Home is the state folder, which is never sent.
type Files struct {
	Spec  *spec.Spec
	Group *spec.Group
	Home  string
}

// Common returns what every worker gets.
func (f Files) Common() (*transport.Tree, error) { return f.common(f.Spec.CodeDir(), f.Group.Sync) }

func (f Files) common(project string, paths []string) (*transport.Tree, error) {
	// The project may hold the data too, or a link to it, and must not bring other clients' shards along.
	leftOut := transport.LeftOut{Files: codesnapshot.PrivatePaths(f.Home)}
	for _, d := range f.Group.Data {
		leftOut.Names = append(leftOut.Names, d.To)
		if d.Shard != "" {
			leftOut.Files = append(leftOut.Files, d.From)
		}
	}
	tree, err := transport.Gather(project, paths, leftOut)
	if err != nil {
		return nil, err
	}
	for _, d := range f.Group.Data {
		if d.Shard != "" {
			tree.AddFolder(d.To)
		} else if err := tree.Add(d.From, d.To, f.private()); err != nil {
			return nil, err
		}
	}
	return tree, nil
}

func (f Files) private() transport.LeftOut {
	return transport.LeftOut{Files: codesnapshot.PrivatePaths(f.Home)}
}

// AddShards adds what only one client gets.
func (f Files) AddShards(tree *transport.Tree, client int) error {
	for _, d := range f.Group.Data {
		if d.Shard == "" {
			continue
		}
		names, err := fs.Glob(os.DirFS(d.From), path.Clean(d.ShardOf(client)))
		if err == nil && len(names) == 0 {
			err = fmt.Errorf("client %d has no shard: nothing in %s matches %s", client, d.From, d.ShardOf(client))
		}
		if err != nil {
			return err
		}
		for _, name := range names {
			if err := tree.Add(filepath.Join(d.From, name), path.Join(d.To, name), f.private()); err != nil {
				return err
			}
		}
	}
	return nil
}

// Estimate returns the bytes that a machine gets if it serves so many of all the clients. It goes by
// the shards of a few, and fails if one of those has none. It passes over what an earlier group has yet to make.
func (f Files) Estimate(served, clients int) (int64, error) {
	const mostSampled = 32
	var present []string
	for _, name := range f.Group.Sync {
		if _, err := os.Stat(filepath.Join(f.Spec.Dir, name)); err == nil {
			present = append(present, name)
		}
	}
	common, err := f.common(f.Spec.Dir, present)
	if err != nil || served == 0 {
		return common.Size(), err
	}
	shards, sampled := transport.NewTree(), min(clients, mostSampled)
	for i := range sampled {
		if err := f.AddShards(shards, i*(clients-1)/max(sampled-1, 1)); err != nil {
			return 0, err
		}
	}
	return common.Size() + shards.Size()/int64(sampled)*int64(served), nil
}
