package sim

// Nothing in the simulation goes by a file's age, so there are no times to renew.

func (*disk) Freshen(string) error { return nil }

func (mount) Freshen(string) error { return nil }
