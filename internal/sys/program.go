package sys

// Program is a live process on this host, with the arguments that it was started with.
type Program struct {
	Process
	Args []string
}

// Programs lists the processes on this host whose arguments match.
func Programs(match func(args []string) bool) ([]Program, error) {
	pids, err := processIDs()
	if err != nil {
		return nil, err
	}
	var programs []Program
	for _, pid := range pids {
		if !match(arguments(pid)) {
			continue
		}
		// The arguments are read again after the birth, in case the number has been reused.
		process, alive := Find(pid)
		if args := arguments(pid); alive && match(args) {
			programs = append(programs, Program{process, args})
		}
	}
	return programs, nil
}
