package record

import "time"

// ClockSlack bounds how far two processes' Now may differ: file times can be whole seconds.
const ClockSlack = 2 * time.Second

// Patience is for how many heartbeat timeouts a remote command goes on without a ferry.
const Patience = 10
