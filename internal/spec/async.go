package spec

import "cmp"

// Async lets workers train on without waiting for one another.
type Async struct {
	// Buffer is the number of updates that commit a round.
	Buffer int `json:"buffer"`
	// MaxStaleness is by how many rounds an update's model may have been overtaken.
	MaxStaleness int `json:"max_staleness"`
}

var asyncShape = sectionOr("buffer",
	key{"buffer", whole(1, maxClients), "", "So many updates commit a round. By default as many as there are workers."},
	key{"max_staleness", whole(0, 1000), "8", "An update is dropped if more rounds than this have committed since it began."},
)

func async(c cursor, workers int) *Async {
	if !c.given() {
		return nil
	}
	return &Async{Buffer: cmp.Or(c.at("buffer").int(), workers), MaxStaleness: c.at("max_staleness").int()}
}

// refuseWithAsync reports the keys of federate that make sense only where all clients train the same model.
func refuseWithAsync(c cursor, f *Federate) {
	for _, name := range []string{"quorum", "grace"} {
		if c.at(name).own() {
			c.at(name).fail("with async nobody waits, and async.buffer says how many updates commit a round; remove the key")
		}
	}
	f.Quorum, f.Grace = 0, nil // the site's defaults do not apply
	if f.Fraction < 1 {
		c.at("fraction").fail("with async each worker takes one client after another, so no round draws any; remove the key")
	}
	switch f.Strategy.Name {
	case "median", "trimmed_mean", "krum":
		c.at("strategy").at("name").fail("%s compares one update from each client, whereas with async a fast worker sends many and would outvote the rest; "+
			"use a strategy that takes the mean, or pace in place of async", f.Strategy.Name)
	}
	if f.HasOwnStrategy() {
		c.at("strategy").at("command").fail("a strategy's program gets updates of one model, and those of async begin from several; use pace in place of async")
	}
	if f.ClientsEvaluate() {
		c.at("evaluate").at("clients").fail("with async a slow worker would do nothing but score the others' models; use an evaluator of its own, or pace in place of async")
	}
}

func (a *Async) settings() []setting {
	return []setting{wholeSetting("federate.async.buffer", &a.Buffer), wholeSetting("federate.async.max_staleness", &a.MaxStaleness)}
}
