package privacy

import (
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
)

// SecretBytes is the length of a Secret.
const SecretBytes = sha256.Size

// Secret is the random key that a run's draws and noise follow from.
type Secret []byte

// Format keeps the key out of logs and messages.
func (Secret) Format(f fmt.State, _ rune) { _, _ = f.Write([]byte("(secret)")) }

// Derive returns a secret that is independent of this one, and of those for other purposes.
func (s Secret) Derive(purpose ...any) Secret {
	mac := hmac.New(sha256.New, s)
	fmt.Fprintln(mac, purpose...)
	return mac.Sum(nil)
}

// Draw lists a round's clients in ascending order. Each is drawn by itself, so there may be none.
func (s Secret) Draw(round, clients int, fraction float64) []int {
	// ChaCha8's output is specified, so it stays the same in every version of Go.
	generator := rand.NewChaCha8([32]byte(s.Derive("draw", round)))
	const bits = 53 // which float64 holds exactly
	drawn := []int{}
	for client := range clients {
		if float64(generator.Uint64()>>(64-bits)) < fraction*(1<<bits) {
			drawn = append(drawn, client)
		}
	}
	return drawn
}
