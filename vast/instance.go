package vast

import (
	"bytes"
	"cmp"
	"encoding/json"
	"net/netip"
	"regexp"
	"strings"
)

// An InstanceID names a rental. It is not the id of the offer that it came from.
type InstanceID int64

// An Instance is a rental as vast last described it. It holds no secret and no control character.
type Instance struct {
	ID      InstanceID `json:"id"`
	Label   string     `json:"label"`
	Machine MachineID  `json:"machine"`
	Prices  `json:"prices"`
	DiskGB  float64 `json:"disk_gb"`
	Bid     bool    `json:"bid,omitempty"` // it is interruptible
	GPUName string  `json:"gpu_name"`
	GPUs    int     `json:"gpus"`

	// vast's own words, which Phase interprets.
	Status   string `json:"status"`
	Intended string `json:"intended"`
	Message  string `json:"message"`

	// As listed. Endpoints gives those that are fit to dial.
	Direct Endpoint `json:"direct,omitzero"`
	Proxy  Endpoint `json:"proxy,omitzero"`
}

// An Endpoint is where an instance's SSH server listens. The user is root.
type Endpoint struct {
	Host string `json:"host"`
	Port int    `json:"port"`
}

var hostName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9.-]{0,252}$`)

func (e Endpoint) valid() bool {
	ip, err := netip.ParseAddr(e.Host)
	return e.Port > 0 && e.Port < 1<<16 && (err == nil && ip.Zone() == "" || hostName.MatchString(e.Host))
}

// Endpoints returns the direct endpoint, if there is one yet, and then the slower proxy. Each host is
// a plain name or address, safe as an argument to ssh. The proxy is listed long before it answers.
func (i Instance) Endpoints() []Endpoint {
	var endpoints []Endpoint
	for _, e := range []Endpoint{i.Direct, i.Proxy} {
		if e.valid() {
			endpoints = append(endpoints, e)
		}
	}
	return endpoints
}

// A Phase is what an instance's many status fields come to.
type Phase string

const (
	Booting Phase = "booting" // it may yet run; only a time-out tells if it will not
	Running Phase = "running" // the container is up, though SSH may not be
	Dead    Phase = "dead"    // it will not work, and bills until it is destroyed
)

// fatalMessages mark a start that has failed, though the status may say "loading" for ever.
var fatalMessages = []string{
	"oci runtime create failed", "error response from daemon", "failed to pull image",
	"no space left on device", "manifest unknown", "unauthorized", "unexpected eof",
}

// orderMessages mark a failed start that the Order explains, and that would fail on any other host too.
var orderMessages = []string{
	"manifest unknown", "manifest for", "pull access denied", "repository does not exist", "invalid reference format",
	"unauthorized", "incorrect username or password", "no basic auth credentials", ": denied", "no space left on device",
}

// OrderMayBeWrong reports a start that has failed for the image's name, its login, or the size of the disk.
func (i Instance) OrderMayBeWrong() bool {
	return i.failedToStart() && mentions(i.Message, orderMessages...)
}

// Outbid reports an interruptible instance that has been stopped, which is no fault of its host.
func (i Instance) Outbid() bool {
	_, reason := i.Phase()
	return reason == bidLost
}

const bidLost = "the bid was lost"

func (i Instance) failedToStart() bool {
	// A success message ends in the image's name, which can hold any word.
	return !strings.HasPrefix(i.Message, "success") && mentions(i.Message, fatalMessages...)
}

// Phase returns the instance's phase and, if it is Dead, the reason.
func (i Instance) Phase() (phase Phase, reason string) {
	if i.failedToStart() {
		return Dead, "failed to start: " + printable(i.Message)
	}
	stopped := i.Status == "stopped" || i.Intended == "stopped"
	switch {
	case i.Status == "offline" || i.Status == "unknown":
		return Dead, "the host is offline"
	case i.Bid && (stopped || i.Status == "exited"):
		return Dead, bidLost // it may resume by itself, unless it is destroyed
	case stopped:
		return Dead, "the instance was stopped"
	case i.Status == "exited":
		return Dead, "the container exited"
	case i.Status == "frozen" || i.Intended == "frozen":
		return Dead, "the instance was frozen"
	case i.Status == "running":
		return Running, ""
	}
	return Booting, "" // null, created, loading, rebooting, and whatever vast adds
}

// wireInstance leaves out the fields that hold secrets: jupyter_token, extra_env and onstart.
type wireInstance struct {
	wirePrices
	ID    number
	Label text
	Ports json.RawMessage // absent, null or {} until it runs

	Machine   number `json:"machine_id"`
	Disk      number `json:"disk_space"`
	Bid       any    `json:"is_bid"`
	GPUName   text   `json:"gpu_name"`
	GPUs      number `json:"num_gpus"`
	Status    text   `json:"actual_status"`
	Intended  text   `json:"intended_status"`
	Message   text   `json:"status_msg"`
	Address   text   `json:"public_ipaddr"`
	ProxyHost text   `json:"ssh_host"`
	ProxyPort number `json:"ssh_port"`
	Runtype   text   `json:"image_runtype"`
}

func (w wireInstance) instance() Instance {
	i := Instance{
		ID: InstanceID(w.ID.value), Label: w.Label.printable(), Machine: MachineID(w.Machine.value),
		Prices: w.prices(w.Disk.value), DiskGB: w.Disk.value, Bid: w.Bid == true,
		GPUName: w.GPUName.printable(), GPUs: int(w.GPUs.value),
		Status: w.Status.printable(), Intended: w.Intended.printable(), Message: statusMessage(string(w.Message)),
		Proxy: Endpoint{w.ProxyHost.printable(), int(w.ProxyPort.value)},
	}
	if strings.Contains(string(w.Runtype), "jupyter") && i.Proxy.Port > 0 {
		i.Proxy.Port++
	}
	var ports map[string][]struct{ HostPort number }
	if json.Unmarshal(w.Ports, &ports) == nil && len(ports["22/tcp"]) > 0 {
		i.Direct = Endpoint{w.Address.printable(), int(ports["22/tcp"][0].HostPort.value)}
	}
	return i
}

// statusMessage shortens a message, keeping a fatal part that follows a long log.
func statusMessage(message string) string {
	short, fatal := printable(message), ""
	if !strings.HasPrefix(short, "success") && !mentions(short, fatalMessages...) {
		lower := strings.ToLower(message)
		for _, fragment := range fatalMessages {
			if at := strings.Index(lower, fragment); at >= 0 {
				fatal = printable(lower[at:])
				break
			}
		}
	}
	return cmp.Or(fatal, short)
}

// shown is the answer to a show: an instance, a list of one, or null.
type shown struct {
	present bool
	rows    []wireInstance
}

func (s *shown) UnmarshalJSON(data []byte) error {
	s.present = true
	if bytes.HasPrefix(data, []byte("{")) {
		s.rows = make([]wireInstance, 1)
		return json.Unmarshal(data, &s.rows[0])
	}
	return json.Unmarshal(data, &s.rows)
}
