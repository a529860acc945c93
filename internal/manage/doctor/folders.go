package doctor

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/fedsub/fedsub/internal/app"
	"github.com/fedsub/fedsub/internal/manage/cron"
)

func checkFolders(a *app.App, jobFollows bool) (findings []Finding) {
	table, _ := os.ReadFile("/proc/self/mounts")
	lockFolder := "state"
	if a.Config.LockDir != "" {
		lockFolder = "lock_dir"
	}
	for _, folder := range []struct{ check, dir, setting string }{
		{"state", a.Home.Dir, "FEDSUB_HOME"}, {"storage", a.Config.Storage, "`storage`"}, {"lock_dir", a.Config.LockDir, "`lock_dir`"},
	} {
		if folder.dir == "" {
			continue
		}
		dir, move := nearest(folder.dir), "set "+folder.setting+" to "
		if err := tryFolder(dir); err != nil {
			findings = append(findings, Finding{folder.check, Broken, folder.dir + ": " + err.Error(), move + "a folder that you can write, on a filesystem with hard links"})
			continue
		}
		m := findMount(string(table), dir)
		switch where := folder.dir + m.describe(); {
		case folder.check == "state" && slices.Contains(m.options, "noexec"):
			findings = append(findings, Finding{folder.check, Broken, where + ", mounted noexec: workers run fedsub's copy from there", move + "a folder where programs may run"})
		case a.Slurm != nil && m.local():
			if !jobFollows {
				fix := cron.NodeTest + " finds out, and once that has passed there is nothing to do; if they do not, " + move + "a shared folder"
				findings = append(findings, Finding{folder.check, Warning, where + ", which compute nodes may not see", fix})
			}
		default:
			findings = append(findings, Finding{folder.check, OK, where, ""})
		}
		if folder.check != "lock_dir" {
			findings = append(findings, judgeSpace(a.Home.FS.Free(dir), folder.dir))
		}
		if folder.check == lockFolder && a.Slurm != nil && !jobFollows {
			findings = append(findings, m.judgeLocks())
		}
	}
	return findings
}

// nearest returns a folder, or the closest of its parents that exists.
func nearest(dir string) string {
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if real, err := filepath.EvalSymlinks(dir); err == nil {
			return real
		}
	}
	return dir
}

// tryFolder does what the store relies on: a synced write, and a link that only one of two can make.
func tryFolder(parent string) error {
	dir, err := os.MkdirTemp(parent, ".fedsub-doctor-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	first, second := filepath.Join(dir, "first"), filepath.Join(dir, "second")
	file, err := os.Create(first)
	if err != nil {
		return err
	}
	_, err = file.WriteString("probe")
	if err := errors.Join(err, file.Sync(), file.Close(), os.Link(first, second)); err != nil {
		return err
	}
	if err := os.Link(first, second); !errors.Is(err, fs.ErrExist) {
		return errors.New("a hard link does not fail on a name that is taken")
	}
	return os.Rename(second, filepath.Join(dir, "third"))
}

func judgeSpace(free int64, dir string) Finding {
	f := Finding{"space", OK, fmt.Sprintf("%s free in %s, quotas aside", humanize.IBytes(uint64(free)), dir), ""}
	if free < 2<<30 {
		f.Level, f.Fix = Warning, "run `fedsub gc`, or set `storage` in the configuration to a larger folder"
	}
	if free < 64<<20 { // too little for fedsub's own copy and a run
		f.Level = Broken
	}
	return f
}

// mount is a line of /proc/self/mounts. The zero value stands for a system without that file.
type mount struct {
	kind    string
	options []string
}

func findMount(table, dir string) (m mount) {
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)
	longest := 0
	for line := range strings.Lines(table) {
		fields := strings.Fields(line)
		if len(fields) < 4 {
			continue
		}
		// Of two mounts on one point, the later is on top.
		if point := strings.TrimSuffix(unescape.Replace(fields[1]), "/") + "/"; strings.HasPrefix(dir+"/", point) && len(point) >= longest {
			m, longest = mount{fields[2], strings.Split(fields[3], ",")}, len(point)
		}
	}
	return m
}

func (m mount) describe() string {
	if m.kind == "" {
		return ""
	}
	return " is on " + m.kind
}

func (m mount) local() bool {
	return slices.Contains([]string{"ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "tmpfs", "overlay"}, m.kind)
}

const ownerRecord = "none is needed: an owner record backs the lock, and a dead holder is then noticed in 15 seconds"

// judgeLocks goes by nfs(5), mount.lustre(8), beegfs-client.conf and reports from users of GPFS.
func (m mount) judgeLocks() Finding {
	has := func(options ...string) bool {
		return slices.ContainsFunc(options, func(o string) bool { return slices.Contains(m.options, o) })
	}
	nfs := strings.HasPrefix(m.kind, "nfs")
	switch {
	case nfs && has("local_lock=all", "local_lock=flock", "nolock"), m.kind == "lustre" && !has("flock"), m.kind == "gpfs":
		return Finding{"locks", Note, "flock does not exclude other hosts on this " + m.kind + " mount", ownerRecord}
	case nfs, m.kind == "lustre":
		return Finding{"locks", OK, "by its mount options, flock excludes other hosts on this " + m.kind + " mount", ""}
	}
	return Finding{"locks", Note, "whether flock excludes other hosts does not show from here", cron.NodeTest + " tries it; fedsub is safe either way"}
}
