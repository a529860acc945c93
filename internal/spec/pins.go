package spec

import "slices"

// A pin lists the places where a client's data may be trained on. A place is a backend, or the name
// of one of the user's own machines. Every rule about pins is in this file.

// sharesFilesystem reports a backend whose machines see the state folder. In a run that is not on
// Ray, "ray" is a name that one of the user's own machines may have.
func (s *Spec) sharesFilesystem(place string) bool {
	return place == Slurm || place == Local || place == Ray && s.Backend == Ray
}

// Pinned reports whether a client has a pin.
func (f *Federate) Pinned(client int) bool { return len(f.Pin[client]) > 0 }

// Allows reports whether a client may be trained on a backend. host is the machine's name, if it
// is one of the user's own.
func (f *Federate) Allows(client int, backend, host string) bool {
	pin := f.Pin[client]
	return !f.Pinned(client) || slices.Contains(pin, backend) || host != "" && slices.Contains(pin, host)
}

// StateStaysInPlace reports that a client's pin keeps its state off the shared filesystem.
func (s *Spec) StateStaysInPlace(client int) bool {
	return s.Federate.Pinned(client) && !slices.ContainsFunc(s.Federate.Pin[client], s.sharesFilesystem)
}

// names reports whether `backend` or `burst.to` names a place.
func (s *Spec) names(place string) bool {
	switch {
	case s.sharesFilesystem(place):
		mayBeChosen := s.Backend == Auto && (place == Slurm || place == Local)
		return s.Backend == place || mayBeChosen
	case s.Burst == nil:
		return false
	case place == Vast:
		return slices.Contains(s.Burst.To, ToVast)
	}
	return slices.Contains(s.Burst.To, ToHosts)
}

// reaches reports whether a pinned client can be trained in a place. Where each client has a rank
// of its own, the pin is enough to send that rank to one of the user's machines.
func (s *Spec) reaches(place string) bool {
	ownMachine := place != Vast && !s.sharesFilesystem(place)
	return s.names(place) || ownMachine && s.Federate.Clients == 0
}

// HasPlaceFor reports whether the run goes to any place that a client's pin allows.
func (s *Spec) HasPlaceFor(client int) bool {
	return !s.Federate.Pinned(client) || slices.ContainsFunc(s.Federate.Pin[client], s.reaches)
}

// PinLetsLeave reports whether a client's pin allows a host or a rental that the run goes to.
func (s *Spec) PinLetsLeave(client int) bool {
	return slices.ContainsFunc(s.Federate.Pin[client], func(place string) bool {
		return !s.sharesFilesystem(place) && s.reaches(place)
	})
}
