package agent

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/fedsub/fedsub/internal/round"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

// parseVerdict reads what a strategy's program wrote to FEDSUB_RESULT. It refuses a key that means
// nothing, since each of them changes what the run computes.
func parseVerdict(data []byte, clients int) (verdict round.Verdict, err error) {
	if len(data) > executor.MaxResultBytes {
		return verdict, errors.New("it is larger than 1 MiB; send tensors through $FEDSUB_EXTRAS")
	}
	data = bytes.TrimSpace(bytes.TrimPrefix(data, []byte("\ufeff")))
	if len(data) == 0 {
		return verdict, nil
	}
	fields, err := decodeObject(data)
	if err != nil {
		return verdict, fmt.Errorf(`write JSON such as {"config": {"lr": 0.1}}: %w`, err)
	}
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		switch value := fields[key]; key {
		case "metrics":
			verdict.Metrics, verdict.NaN, err = parseMetrics(value)
		case "config":
			err = decodeAs(value, &verdict.Configs.ForAll, `config must be an object, such as {"lr": 0.1}`)
		case "client_config":
			err = decodeAs(value, &verdict.Configs.ByClient, `client_config must have an object for each client, as in {"0": {"lr": 0.1}}`)
		case "clients":
			verdict.Clients, err = parseClients(value)
		case "stop":
			verdict.Stop, err = parseStop(value)
		default:
			err = fmt.Errorf(`the key %.40q means nothing; the keys are "metrics", "config", "client_config", "clients" and "stop"`, key)
		}
		if err != nil {
			return round.Verdict{}, err
		}
	}
	for _, client := range slices.Concat(verdict.Clients, slices.Sorted(maps.Keys(verdict.Configs.ByClient))) {
		if client < 0 || client >= clients {
			return round.Verdict{}, fmt.Errorf("there is no client %d; they count from 0 to %d", client, clients-1)
		}
	}
	if verdict.Stop != "" {
		verdict.Stop = "the strategy " + verdict.Stop
	}
	return verdict, nil
}

func decodeAs(text json.RawMessage, value any, want string) error {
	if json.Unmarshal(text, value) != nil {
		return fmt.Errorf("%s, not %.40s", want, text)
	}
	return nil
}

func parseClients(text json.RawMessage) (clients []int, err error) {
	if err := decodeAs(text, &clients, "clients must be a list of whole numbers"); err != nil {
		return nil, err
	}
	if clients != nil && len(clients) == 0 {
		return nil, errors.New(`clients is empty; leave it out for the usual draw, or write "stop": true`)
	}
	slices.Sort(clients)
	return slices.Compact(clients), nil
}
