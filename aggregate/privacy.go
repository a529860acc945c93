package aggregate

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
)

// Privacy makes a step differentially private for each update. In place of the weighted mean, a
// strategy then gets
//
//	Base + (the sum of the clipped changes + Gaussian noise of deviation Noise·Clip) / Expected
//
// Every floating-point tensor is clipped and gets noise, buffers too, and a running_var is kept from
// going below zero. Other tensors keep the values of Base. All inputs with a weight above 0 weigh
// the same, and there may be none.
//
// The request needs the digests of Base and of the inputs. It cannot have late updates, Strategy.Clip,
// or a strategy that ranks the updates.
type Privacy struct {
	Clip     float64 // the largest L2 norm of an update's change
	Noise    float64 // the noise's standard deviation, as a multiple of Clip
	Expected float64 // the number of updates that a step has on average
	// Secret is at least 16 random bytes. Whoever knows it can take the noise off again. The noise comes
	// from ChaCha8, keyed by the secret, the step, these settings and the digests. So it is the same only
	// for the same updates, and then on any number of cores.
	Secret []byte
}

const shortestSecret = 16

// TakesMean reports that the strategy sees nothing of the updates but their mean, as Privacy needs.
func (s Strategy) TakesMean() bool { return !s.ranks() && s.Name != krum }

func (r Request) validatePrivacy() error {
	p := r.Privacy
	isPositive := func(x float64) bool { return x > 0 && !math.IsInf(x, 0) }
	lacksDigest := func(in Input) bool { return in.Weight > 0 && in.Digest == nil }
	isLate := func(in Input) bool { return in.Base != "" && in.Base != r.Base }
	switch {
	case !isPositive(p.Clip) || !isPositive(p.Expected):
		return fmt.Errorf("the clip and the expected number of updates must be above 0, got %v and %v", p.Clip, p.Expected)
	case p.Noise != 0 && !isPositive(p.Noise*p.Clip):
		return fmt.Errorf("the noise must be 0 or above, got %v", p.Noise)
	case len(p.Secret) < shortestSecret:
		return fmt.Errorf("the secret must have at least %d random bytes", shortestSecret)
	case r.Base == "" || r.BaseDigest == nil || slices.ContainsFunc(r.Inputs, lacksDigest):
		return errors.New("it needs the previous model as a base, and the digests of that and of every update")
	case slices.ContainsFunc(r.Inputs, isLate):
		return errors.New("it cannot take late updates")
	case !r.Strategy.TakesMean():
		return fmt.Errorf("noise on a sum does not hide what %s does with an update; use a strategy that takes the mean", r.Strategy.Name)
	case r.Strategy.Clip > 0:
		return errors.New("it has a clip of its own; set the strategy's to 0")
	}
	return nil
}

// noiseKey depends on all that the noisy sum depends on. The same noise on two different sums would
// give their difference away.
func (r Request) noiseKey() []byte {
	p := r.Privacy
	mac := hmac.New(sha256.New, p.Secret)
	fmt.Fprintln(mac, "noise", r.Step, p.Clip, p.Noise, p.Expected, r.Format, r.BaseDigest.Manifest())
	for _, in := range r.Inputs {
		if in.Weight > 0 {
			fmt.Fprintln(mac, in.Digest.Manifest())
		}
	}
	return mac.Sum(nil)
}

// NoiseID names the noisy sum of a request with Privacy, and tells nothing of the secret. Requests
// with the same one differ at most in what the strategy makes of that sum. It reads no file.
func (r Request) NoiseID() (string, error) {
	if r.Privacy == nil {
		return "", errors.New("the request has no privacy")
	}
	if err := r.validatePrivacy(); err != nil {
		return "", fmt.Errorf("privacy: %w", err)
	}
	return hex.EncodeToString(derive(r.noiseKey(), "id")[:12]), nil
}

func derive(key []byte, purpose ...any) []byte {
	mac := hmac.New(sha256.New, key)
	fmt.Fprintln(mac, purpose...)
	return mac.Sum(nil)
}

// noiseOf returns a block's own generator, so that blocks can be made in any order.
func (j *job) noiseOf(block int) *rand.Rand {
	return rand.New(rand.NewChaCha8([32]byte(derive(j.noiseKey, "block", block))))
}

// addNoise turns a strip of the sum of the clipped updates into the private one, and returns its divisor.
func (w *worker) addNoise(sums, before []float64, isVariance bool) (divisor float64) {
	p := w.Privacy
	// The sum holds the base once for each update, and must hold it Expected times.
	lacking := p.Expected - float64(w.total)
	deviation := p.Noise * p.Clip
	for i, x := range before {
		sums[i] += float64(lacking*x) + float64(deviation*w.noise.NormFloat64())
	}
	if isVariance {
		for i := range sums {
			sums[i] = max(sums[i], 0)
		}
	}
	return p.Expected
}

// keepBase gives a piece the base's values. It reads the updates only to verify them.
func (w *worker) keepBase(data []byte, p piece) error {
	copy(data, w.baseSlot.data)
	for i, in := range w.updates {
		if err := w.read(&w.spare, in, &w.taps[i], p); err != nil {
			return err
		}
	}
	return nil
}
