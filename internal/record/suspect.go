package record

import "time"

// Doubt says why the end of a rental may not be its machine's fault.
type Doubt string

// The doubts.
const (
	// Outbid is never the machine's fault.
	Outbid Doubt = "outbid"
	// The others are its fault only if another machine gets further with the same order.
	ImageFailed Doubt = "image" // it could not pull the image, or had no room for it
	BootTooSlow Doubt = "boot"  // it was not ready within boot_timeout
	SSHFailed   Doubt = "login" // it ran, and never let fedsub in
	CheckFailed Doubt = "check" // it failed the user's precheck, or the image's torch cannot use its GPU
)

// Texts by which a tick knows a doubt.
const (
	// AwaitingSSH begins a ferry's activity while its rental runs and does not answer.
	AwaitingSSH = "booting, and SSH does not answer yet"
	// AwaitingRescue begins a ferry's activity while it keeps its rental for outputs that could not be fetched.
	AwaitingRescue = "keeping its outputs"
	// KernelFailure is in the reason of an attempt whose GPU is listed, and of no use to torch.
	KernelFailure = "torch cannot run a kernel on its GPU"
)

// Suspect is the machine of a rental that ended in doubt. The run does not rent it again, and other runs may.
type Suspect struct {
	Machine int64  `json:"machine"`
	Doubt   Doubt  `json:"doubt"`
	Reason  string `json:"reason"`
	Life    int    `json:"life,omitempty"`
	// The rental lasted from Rented until Gone.
	Rented time.Time `json:"rented"`
	Gone   time.Time `json:"gone"`
}

// DoubtMachine is BlameMachine for an end that may have another cause. A run of format 1 has no field for that.
func (r *Run) DoubtMachine(job *Job, doubt Doubt) {
	job.BlameMachine()
	if job.Kind().Billed && r.Format != 1 {
		job.Remote.Doubt = doubt
	}
}
