package record

import "github.com/fedsub/fedsub/internal/privacy"

// Privacy is what a run with federate.privacy keeps. It commits with each round.
type Privacy struct {
	// Secret gives the draws and the noise. It is replaced when a round is to be published a second
	// time, since two models from one draw would tell more than the account allows for.
	Secret privacy.Secret `json:"secret,omitempty"`
	// Spent has every round that has committed, also before a fall back or a fork. Epsilon is what they come to.
	Spent   privacy.Account `json:"spent,omitempty"`
	Epsilon float64         `json:"epsilon,omitempty"`
	// Repeats are the NoiseID of each coming round that a fork's parent has published with this secret.
	// To publish the same again costs nothing.
	Repeats []string `json:"repeats,omitempty"`
}
