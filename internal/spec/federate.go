package spec

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/fedsub/fedsub/aggregate"
)

func (r *resolver) federate(c cursor) {
	f := &Federate{
		Group:       c.at("group").text(),
		Rounds:      c.at("rounds").int(),
		Init:        r.firstModel(c.at("init")),
		Strategy:    strategy(c.at("strategy")),
		Quorum:      c.at("quorum").int(),
		Timeout:     c.at("timeout").duration(),
		IdleTimeout: c.at("idle_timeout").duration(),
		Clients:     c.at("clients").int(),
		Fraction:    c.at("fraction").float(),
		Seed:        valueOr[int64](c.at("seed"), 0),
		Keep:        keep(c.at("keep")),
		Stop:        stopRule(c.at("stop")),
	}
	f.MasterWeights = true
	f.Pace, f.StrategyCommand = c.at("pace").duration(), strategyCommand(c.at("strategy"))
	if f.Timeout > 0 && f.Pace >= f.Timeout {
		c.at("pace").fail("every task would run into federate.timeout (%s); make the pace shorter than that", f.Timeout.D())
	}
	f.Compress = c.at("compress").text()
	if output := c.at("output"); output.given() {
		f.Output = r.absolute(output, output.text())
	}
	r.Federate = f
	if !c.at("rounds").given() {
		c.at("rounds").fail(`missing; add the number of rounds, such as "rounds: 20"`)
	}
	if c.at("grace").given() {
		f.Grace = new(c.at("grace").duration())
	}
	if f.Fraction == 0 {
		c.at("fraction").fail("want a share above 0, such as 0.1")
	}
	if r.Group(EvaluateGroup) != nil {
		r.sources[EvaluateGroup].fail("in a federated run this name belongs to federate.evaluate; rename the group")
	}
	readPrivacy(c, f)
	g := r.federatedGroup(c.at("group"))
	if g == nil {
		return
	}
	f.Group = g.Name
	own := r.sources[g.Name]
	if g.Gang != "" {
		own.at("gang").fail("the federated group cannot be in a gang, because its workers come and go one by one; remove the key")
	}
	if outlastsJob := g.Time > 0 && f.Pace >= g.Time; outlastsJob && !r.remote() {
		c.at("pace").fail("every task would be cut short by the time limit of its job (%s); make the pace shorter than that, or raise time", g.Time.D())
	}
	clients := cmp.Or(f.Clients, g.Count)
	fromBadCount := f.Clients == 0 && own.at("count").bad()
	if c.at("clients").bad() || fromBadCount {
		clients = maxClients
	}
	selected := max(1, int(math.Round(f.Fraction*float64(clients))))
	checkKrum(c, f, selected)
	if f.Quorum > selected && f.Fraction > 0 {
		c.at("quorum").fail("a round has %d of %d clients, so %d updates never come; write at most %[1]d", selected, clients, f.Quorum)
	}
	f.Pin = pins(c.at("pin"), clients)
	f.Async = async(c.at("async"), g.Count)
	switch evaluate := c.at("evaluate"); {
	case evaluate.at("clients").given():
		f.Evaluate = evaluationOnClients(evaluate)
	case evaluate.given():
		f.Evaluate = &Evaluate{Every: evaluate.at("every").int()}
		r.addEvaluator(evaluate, *g)
	}
	if f.Async != nil {
		refuseWithAsync(c, f)
	}
}

func evaluationOnClients(c cursor) *Evaluate {
	e := &Evaluate{Every: c.at("every").int(), Clients: c.at("clients").float(), Command: c.at("command").command()}
	if e.Clients == 0 {
		c.at("clients").fail("want all, or a share above 0 such as 0.1")
	}
	if c.at("resources").own() {
		c.at("resources").fail("with clients, the trainers do the scoring, with what they have; remove the key")
	}
	return e
}

func strategyCommand(c cursor) Command {
	if !c.at("command").given() {
		return Command{}
	}
	for _, name := range c.names() {
		if name != "command" && c.at(name).own() {
			c.at(name).fail("the command is the whole strategy, so nothing would use this; remove the key, and give the program its settings in env")
		}
	}
	return c.at("command").command()
}

func (r *resolver) federatedGroup(c cursor) *Group {
	switch g := r.Group(c.text()); {
	case g != nil:
		return g
	case r.top.at("groups").bad() || len(r.Groups) == 0:
	case len(r.Groups) == 1 && !c.own():
		return &r.Groups[0]
	case c.given():
		c.fail("there is no group %s; %s", quote(c.text()), suggest(c.text(), r.groupNames()))
	default:
		c.fail("missing; say which group trains: one of %s", strings.Join(r.groupNames(), ", "))
	}
	return nil
}

func (r *resolver) addEvaluator(c cursor, g Group) {
	if !c.at("command").given() {
		c.at("command").fail(`missing; add what scores a model, such as "command: python eval.py"`)
	}
	if c.at("command").command().Shell == "all" {
		c.at("command").fail("this is taken for a command; to score on every client, write evaluate: {clients: all}, and to run a program of that name, [all]")
	}
	trainer := r.sources[g.Name]
	g.Name, g.Count, g.Command = EvaluateGroup, 1, c.at("command").command()
	g.Resources = resources(c.at("resources").over(trainer.at("resources").node))
	g.Env, g.Outputs, g.Progress = maps.Clone(g.Env), nil, nil
	r.sources[g.Name] = trainer
	r.Groups = append(r.Groups, g)
}

func (r *resolver) firstModel(c cursor) Init {
	first := Init{Command: c.at("command").command(), Format: c.at("format").text(), SizeMiB: c.at("size").int()}
	if file := c.at("file"); file.given() && !file.bad() {
		first.File = r.absolute(file, file.text())
		r.mustExist(file, first.File)
		if c.at("command").given() {
			c.at("command").fail("the first model comes from a file or from a command; keep one")
		} else if c.at("format").given() {
			c.at("format").fail("a file's format is known from its content; remove the key")
		}
	}
	return first
}

type parameter struct {
	name  string
	value *float64
}

func strategyName() *shape {
	s := oneOf(aggregate.Strategies()...)
	known := s.read
	s.read = func(text string) (any, error) {
		if strings.EqualFold(text, "fedprox") {
			return nil, errors.New("FedProx is a term in the worker's loss; use fedavg, and see examples/fashion/fedavg.yaml with MU")
		}
		if strings.ContainsAny(strings.TrimSpace(text), " /.") {
			return nil, fmt.Errorf("%s is no strategy's name; for a program of your own, write strategy: {command: ...}", quote(text))
		}
		return known(text)
	}
	return s
}

// strategyParameters are the numbers that only some strategies use.
func strategyParameters(s *Strategy) []parameter {
	return []parameter{{"lr", &s.LR}, {"momentum", &s.Momentum}, {"beta1", &s.Beta1}, {"beta2", &s.Beta2}, {"tau", &s.Tau}, {"trim", &s.Trim}}
}

func strategy(c cursor) Strategy {
	defaults, err := aggregate.DefaultStrategy(c.at("name").text())
	if err != nil || c.at("name").bad() {
		return Strategy{} // the check has reported the name
	}
	s := Strategy(defaults)
	// Each value is tried alone among the defaults, so that a fault is reported on its own line.
	validate := func(typed cursor, alone Strategy) {
		if err := aggregate.Strategy(alone).Validate(); err != nil {
			typed.fail("%v", err)
		}
	}
	for i, p := range strategyParameters(&s) {
		switch typed := c.at(p.name); {
		case !typed.given():
		case *p.value != 0:
			alone := Strategy(defaults)
			*p.value, *strategyParameters(&alone)[i].value = typed.float(), typed.float()
			validate(typed, alone)
		case typed.own():
			typed.fail("%s does not use it; remove it, or name a strategy that does: %s", s.Name, strings.Join(strategiesUsing(i), ", "))
		}
	}
	readKrum(c, &s)
	s.Clip, s.Buffers = c.at("clip").float(), c.at("buffers").texts()
	validate(c.at("buffers"), Strategy{Buffers: s.Buffers})
	return s
}

func strategiesUsing(parameter int) []string {
	return slices.DeleteFunc(aggregate.Strategies(), func(name string) bool {
		defaults, err := aggregate.DefaultStrategy(name)
		return err != nil || *strategyParameters((*Strategy)(&defaults))[parameter].value == 0
	})
}

func keep(c cursor) Keep {
	k := Keep{Last: c.at("last").int(), Best: c.at("best").int(), Every: c.at("every").int(), Metric: c.at("metric").text(), Mode: keepMode(c)}
	k.State = c.at("state").bool()
	if k.Best > 0 && !c.at("metric").given() {
		c.at("best").fail(`nothing says which models are best; add a metric, such as "metric: accuracy"`)
	}
	return k
}

// pinnedClient is the client that a checked key of federate.pin names.
func pinnedClient(c cursor, name string) int {
	value, _ := c.row.shape.name.read(name)
	client, _ := value.(int64)
	return int(client)
}

func pins(c cursor, clients int) map[int][]string {
	if len(c.names()) == 0 {
		return nil
	}
	pinned := map[int][]string{}
	for _, name := range c.names() {
		client, typed := pinnedClient(c, name), c.at(name)
		places := typed.texts()
		for i, place := range places {
			if place == ToHosts {
				places[i] = SSH
			}
		}
		switch _, twice := pinned[client]; {
		case client >= clients:
			typed.fail("there is no client %d; they count from 0 to %d", client, clients-1)
		case twice:
			typed.fail("client %d is pinned twice; keep one", client)
		case !typed.given() || typed.empty():
			typed.fail("the client could train nowhere; name backends or hosts, such as [slurm]")
		}
		pinned[client] = distinct(places)
	}
	return pinned
}

// checkPins refuses a pin that leaves its client nowhere to train, for the run would wait for ever.
func (r *resolver) checkPins(c cursor) {
	if r.Federate == nil || r.top.at("backend").bad() || r.top.at("burst").at("to").bad() {
		return
	}
	for _, name := range c.names() {
		if places := r.Federate.Pin[pinnedClient(c, name)]; len(places) > 0 && !slices.ContainsFunc(places, r.names) {
			c.at(name).fail("this run never goes to %s; change the pin, backend or burst.to", clip(strings.Join(places, " or ")))
		}
	}
}
