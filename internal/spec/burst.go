package spec

import "slices"

// DefaultImage is the one that vast.ai's own guides rent. Its tag says which GPUs it can use.
const DefaultImage = "pytorch/pytorch:2.4.0-cuda12.4-cudnn9-runtime"

func (r *resolver) burst(c cursor) {
	gpu := c.at("gpu")
	b := &Burst{
		To:         r.burstPlaces(c.at("to")),
		After:      c.at("after").duration(),
		Budget:     c.at("budget").float(),
		MaxPrice:   c.at("max_price").float(),
		MinWorkers: c.at("min_workers").int(),
		MaxWorkers: int(valueOr(c.at("max_workers"), int64(r.workers()))),
		Image:      c.at("image").text(),
		Setup:      c.at("setup").text(),
		Install:    c.at("install").text(),
		RescueTime: c.at("rescue_time").duration(),
		GPU: BurstGPU{
			Names:     gpu.at("names").texts(),
			MinVRAMGB: float64(gpu.at("min_vram").int()) / 1024,
			MinCUDA:   gpu.at("min_cuda").float(),
		},
		DiskGB:         float64(c.at("disk").int()) / 1024,
		BootTimeout:    c.at("boot_timeout").duration(),
		MinReliability: c.at("min_reliability").float(),
		Interruptible:  c.at("interruptible").bool(),
		MaxOutputMiB:   c.at("max_output").int(),
		Login:          login(c.at("login")),
		Countries:      distinct(c.at("countries").texts()),
		Datacenter:     c.at("datacenter").bool(),
	}
	if c.at("countries").empty() {
		c.at("countries").fail("names no country; write some, such as [DE, FR], or leave the key out")
	}
	r.Burst = b
	switch {
	case !slices.Contains(b.To, ToVast) || b.Budget > 0:
	case r.Backend == Vast && !c.given():
		r.top.at("backend").fail(`renting needs a budget in US dollars; add "burst: {budget: 25}"`)
	case r.Backend == Vast:
		c.at("budget").fail(`renting needs a budget above 0, in US dollars, such as "budget: 25"`)
	default:
		c.at("budget").fail(`renting needs a budget above 0, in US dollars, such as "budget: 25"; with "to: [hosts]" nothing is rented`)
	}
	if c.at("max_price").given() && b.MaxPrice == 0 {
		c.at("max_price").fail("want a price above 0; leave the key out for any price")
	}
	if r.remote() && b.MaxWorkers == 0 && c.at("max_workers").given() {
		c.at("max_workers").fail("with the backend %s no worker could ever run; write at least 1", r.Backend)
	}
	countsKnown := !r.top.at("groups").bad()
	for _, g := range r.Groups {
		own := r.sources[g.Name]
		countsKnown = countsKnown && !own.at("count").bad()
		if _, inside := r.within(g.Workdir); !inside && g.Gang == "" {
			own.at("workdir").fail("%s is outside the spec's folder, which is all that remote workers mirror; use a folder in %s", g.Workdir, r.Dir)
		}
	}
	if most := min(b.MaxWorkers, r.workers()); b.MinWorkers > most && countsKnown {
		c.at("min_workers").fail("%d is more than max_workers or the number of workers; write at most %d", b.MinWorkers, most)
	}
}

// burstPlaces reads burst.to. The backends vast and ssh narrow it to their own place.
func (r *resolver) burstPlaces(c cursor) []string {
	places := distinct(c.texts())
	if c.empty() {
		c.fail("names no place; write [hosts], [vast] or both, or leave burst out")
	}
	if r.remote() {
		only := map[string]string{Vast: ToVast, SSH: ToHosts}[r.Backend]
		if c.own() && len(places) > 0 && !slices.Contains(places, only) {
			c.fail("the backend %s runs on %s alone; write [%[2]s] or leave the key out", r.Backend, only)
		}
		return []string{only}
	}
	if !c.given() {
		return []string{ToHosts, ToVast}
	}
	return places
}
