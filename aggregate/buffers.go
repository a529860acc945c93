package aggregate

// IsBuffer reports whether the strategy takes the named tensor for a statistic, and not for a learned weight.
func (s Strategy) IsBuffer(name string) bool { return s.isBuffer(name) }
