package view

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/fedsub/fedsub/internal/codesnapshot"
	"github.com/fedsub/fedsub/internal/provenance"
	"github.com/fedsub/fedsub/internal/show/tty"
)

// Code says which code a run uses. Its field names are a promise.
type Code struct {
	Git *provenance.Git `json:"git,omitempty"`
	// Changed tells of files under sync that a worker did not get as they were at submit.
	Changed *provenance.Change `json:"sync_changed,omitempty"`
	// Snapshot is the copy of the project that commands run in.
	Snapshot string `json:"snapshot,omitempty"`
	// Written lists the first few files that commands have left in that copy alone, once the run has ended.
	Written []string `json:"written,omitempty"`
}

const maxWritten = 20

// readCode reads the record of git once, and looks for a change until a starting worker has noted one.
func (w *Watcher) readCode(started bool) {
	if w.workersRead.IsZero() {
		w.code.Git = provenance.ReadGit(w.run)
	}
	if w.code.Changed == nil && started {
		w.code.Changed = provenance.ReadChange(w.run)
	}
	if snapshot := w.run.Spec.Snapshot; snapshot != nil {
		w.code.Snapshot = snapshot.Dir
	}
}

// FindWritten fills in Code.Written. That walks the whole code snapshot, so Read leaves it out.
func (s *Status) FindWritten() {
	if s.Spec.Snapshot != nil && s.State.Ended() {
		s.Code.Written, _ = codesnapshot.Written(s.Spec.Snapshot.Root, maxWritten) // gc reports what cannot be read
	}
}

// changeNote is empty if no file under sync has changed.
func (c Code) changeNote() string {
	if c.Changed == nil {
		return ""
	}
	return fmt.Sprintf("changed between submit and the start of %s: %s", c.Changed.Worker, firstOf(c.Changed.Files, c.Changed.Count > len(c.Changed.Files)))
}

func (c Code) lines() (lines []tty.Line) {
	add := func(label, text string) {
		lines = append(lines, tty.Join("  ", tty.Dim.Text(label), tty.Plain.Text(text)))
	}
	if git := c.Git; git != nil {
		const shortCommit = 12
		text := git.Commit[:min(len(git.Commit), shortCommit)]
		if git.Dirty == nil {
			text += ", perhaps with uncommitted changes"
		} else if *git.Dirty {
			text += ", with uncommitted changes"
		}
		add("git  ", text)
	}
	if c.Snapshot != "" {
		add("code ", c.Snapshot)
	}
	if len(c.Written) > 0 {
		var names []string
		for _, path := range c.Written {
			name, _ := filepath.Rel(c.Snapshot, path)
			names = append(names, name)
		}
		add("wrote", firstOf(names, false)+" there, not in the project")
	}
	return lines
}

// firstOf joins a few names. incomplete means that there are more than those given.
func firstOf(names []string, incomplete bool) string {
	const most = 3
	text := strings.Join(names[:min(len(names), most)], ", ")
	if incomplete || len(names) > most {
		text += " and more"
	}
	return text
}
