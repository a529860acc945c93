package store

import (
	"sync"

	"github.com/fedsub/fedsub/internal/spec"
)

// mostSharedBytes bounds what a long-lived process keeps of the runs that it has read.
const mostSharedBytes = 32 << 20

// sharedTexts holds one copy of each text in the large runs that this process has read. The groups
// of a run repeat most of theirs, and so do the runs of a sweep.
var sharedTexts textPool

type textPool struct {
	sync.Mutex
	texts map[string]string
	bytes int
}

// share returns the pool's copy of a text. The caller holds the lock.
func (p *textPool) share(text string) string {
	if shared, known := p.texts[text]; known {
		return shared
	}
	if p.texts == nil || p.bytes > mostSharedBytes {
		p.texts, p.bytes = map[string]string{}, 0
	}
	const entryBytes = 64 // about what the map itself spends on an entry
	p.texts[text] = text
	p.bytes += len(text) + entryBytes
	return text
}

// shareTexts replaces the texts of a group that can be long or many by their shared copies.
func shareTexts(g *spec.Group) {
	pool := &sharedTexts
	pool.Lock()
	defer pool.Unlock()
	for _, text := range []*string{&g.Command.Shell, &g.Precheck.Shell, &g.Setup, &g.Slurm.Nodelist, &g.Slurm.Exclude} {
		*text = pool.share(*text)
	}
	lists := [][]string{g.Command.Argv, g.Precheck.Argv, g.Slurm.Options, g.Sync, g.Outputs, g.Progress, g.After}
	if g.Container != nil {
		lists = append(lists, g.Container.Mounts, g.Container.Options)
	}
	for _, list := range lists {
		for i, text := range list {
			list[i] = pool.share(text)
		}
	}
	for name, value := range g.Env {
		g.Env[pool.share(name)] = pool.share(value)
	}
}
