package spec

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
)

// Data is an item of sync that is written with keys: a file or a folder from anywhere.
type Data struct {
	// From is absolute. To is where other machines have it, relative to the spec's folder.
	From string `json:"from"`
	To   string `json:"to"`
	// Shard, if set, is a glob in From with {client} in it. A machine gets only what matches for its clients.
	Shard string `json:"shard,omitempty"`
	// Variable, if set, tells the command where the data is on its machine.
	Variable string `json:"variable,omitempty"`
}

// syncItem is a path in the spec's folder, or the keys of a Data.
var syncItem = func() *shape {
	s := *line
	s.want, s.verbatim = "a path, or the keys from and to", false
	s.keys = []key{
		{"from", line, "", "A file or folder anywhere on this side."},
		{"to", line, "", "Its path on remote workers, inside the spec's folder."},
		{"shard", line, "", "A glob in that folder with {client} in it. Each client gets only its own matches."},
		{"variable", variableName, "", "A variable that holds its path, on the cluster and elsewhere."},
	}
	return &s
}()

var (
	clientNumber = regexp.MustCompile(`\{client(?::0([1-9]))?\}`)
	// With a wildcard beside the number, client 1 would also get the shards of 10 and 21.
	wildcardBesideNumber = regexp.MustCompile(`[*?\]]\{client|\{client[:0-9]*\}[*?\[]`)
)

// ShardOf returns the glob for one client's part of From.
func (d Data) ShardOf(client int) string {
	return clientNumber.ReplaceAllStringFunc(d.Shard, func(placeholder string) string {
		digits, _ := strconv.Atoi(clientNumber.FindStringSubmatch(placeholder)[1]) // Without any there is no padding.
		return fmt.Sprintf("%0*d", digits, client)
	})
}

// SyncedPaths lists all that sync puts in a remote worker's copy of the spec's folder.
func (g *Group) SyncedPaths() []string {
	paths := slices.Clip(g.Sync)
	for _, d := range g.Data {
		paths = append(paths, d.To)
	}
	return paths
}

// data reads the items of a group's sync that have keys.
func (r *resolver) data(group cursor) []Data {
	return r.dataLists.of(group.at("sync"), func() (all []Data) {
		taken := map[string]bool{}
		for _, item := range group.at("sync").items() {
			if item.node.kind != mapNode {
				continue
			}
			d, usable := r.dataItem(item)
			if usable && taken[d.To] {
				item.fail("two items go to %s; give each a `to` of its own", quote(d.To))
			}
			if usable {
				all, taken[d.To] = append(all, d), true
			}
		}
		return all
	})
}

func (r *resolver) dataItem(item cursor) (d Data, usable bool) {
	from, to := item.at("from"), item.at("to")
	if !from.given() || from.bad() || to.bad() {
		from.fail(`missing; name the data, as in "{from: /datasets/x, to: data}"`)
		return d, false
	}
	d = Data{From: r.absolute(from, from.text()), To: filepath.Clean(to.text()), Shard: item.at("shard").text(), Variable: item.at("variable").text()}
	if relative, inside := r.within(d.From); inside && !to.given() {
		d.To = relative
	}
	if !r.mustExist(from, d.From) {
		return d, false
	}
	if d.To == "." || !filepath.IsLocal(d.To) || d.To[0] == '~' {
		to.fail(`want its path inside the spec's folder on other machines, such as "to: data"`)
		return d, false
	}
	if d.Shard != "" {
		checkShard(item.at("shard"), d)
	}
	return d, true
}

func checkShard(c cursor, d Data) {
	info, err := os.Stat(d.From)
	_, badGlob := filepath.Match(d.ShardOf(0), "")
	switch {
	case err == nil && !info.IsDir():
		c.fail("%s is a file, and shards are parts of a folder; name the folder under from", d.From)
	case !clientNumber.MatchString(d.Shard):
		c.fail(`want {client} for the client's number, or {client:03} for three digits, as in "part-{client}.npz"`)
	case wildcardBesideNumber.MatchString(d.Shard):
		c.fail(`a wildcard beside the number would match other clients' shards; put a character between them, as in "part-{client}.*"`)
	case badGlob != nil || !filepath.IsLocal(d.Shard):
		c.fail(`want a glob inside %s, such as "part-{client}.*"`, d.From)
	}
}

// checkData refuses data that would come home again as an output.
func (r *resolver) checkData(g Group, outputs pathSet) {
	for _, d := range g.Data {
		if outputs.overlaps(d.To) {
			r.sources[g.Name].at("sync").fail("%s overlaps with outputs, and so could be fetched into the project; choose another `to`", quote(d.To))
		}
	}
}
