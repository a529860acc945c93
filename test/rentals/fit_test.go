package rentals

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/testing/market"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
	"github.com/fedsub/fedsub/vast/vasttest"
)

func TestAFirstRunPassesOverUselessOffersAndFindsPython(t *testing.T) {
	r := newUser(t)
	server := market.Start(t, r, vasttest.Config{Offers: vasttest.MixedOffers(), Folders: imageWithTorch(t, "")})
	status := r.Wait(0, r.Submit(`{backend: vast, command: [python, -c, 'import torch; print(torch.__version__)'], burst: {budget: 1}}`))
	rig.Equal(t, "the log", "2.4.0\n", r.Read(status.Workers[0].Attempts[0].Log))
	const firstSound, lastSound = 7008, 7015
	if offers := rentedOffers(server); len(offers) != 1 || offers[0] < firstSound || offers[0] > lastSound {
		t.Errorf("it rented the offers %v", offers)
	}
}

func TestTheKernelCheckWithARealTorch(t *testing.T) {
	t.Parallel()
	// A torch for the CPU that claims to be for CUDA fails in its first kernel, as one for other GPUs does.
	for name, claim := range map[string]string{"for the CPU": "", "that cannot use the GPU": "import torch; torch.version.cuda = '12.4'"} {
		t.Run(name, func(t *testing.T) {
			r, image := newUser(t), t.TempDir()
			write(t, image+"/bin/python", fmt.Sprintf("#!/bin/sh\nPYTHONPATH=/venv/main exec %s -B \"$@\"\n", testenv.Python(t, "torch")))
			write(t, image+"/sitecustomize.py", claim)
			market.Start(t, r, vasttest.Config{Folders: map[string]string{"/venv/main": image}})
			id := r.Submit(trivial)
			if claim == "" {
				r.Wait(0, id)
				return
			}
			rig.Mentions(t, r.Read(r.Wait(3, id).Workers[0].Attempts[0].Log), "cannot run a kernel here", "CUDA")
		})
	}
}

func TestOffersSuitTheImageAndThePlace(t *testing.T) {
	r := newUser(t)
	market.StartAsIs(t, r, vasttest.Config{Offers: vasttest.MixedOffers()})
	r.Write("job.yaml", trivial)
	for sets, want := range map[string]string{
		"burst.budget=1": "H100 SXM, RTX 4090 in CA, DE, NO, US",
		"burst.image=pytorch/pytorch:2.7.1-cuda12.8-cudnn9-runtime": "H100 SXM, RTX 4090, RTX 5060 Ti in CA, DE, NO, US",
		"burst.image=pytorch/pytorch:latest":                        "H100 SXM, RTX 4090 in CA, DE, NO, US",
		"burst.image=nvidia/cuda:13.0.0-runtime-ubuntu24.04":        "RTX 5060 Ti in ",
		"burst.image=rocm/pytorch":                                  "RX 7900 XTX in ",
		"burst.gpu.names=[GTX 1050]":                                "GTX 1050 in ",
		"burst.countries=[de, NO]":                                  "RTX 4090 in DE, NO",
		"burst.countries=[DE, NO];burst.datacenter=true":            "RTX 4090 in DE",
	} {
		args := []string{"offers", "job.yaml", "--json"}
		for set := range strings.SplitSeq(sets, ";") {
			args = append(args, "--set", set)
		}
		rig.Equal(t, sets, want, modelsAndCountries(t, r.Expect(0, args...).Stdout))
	}
	rig.Mentions(t, r.Expect(0, "offers", "job.yaml", "--set", "burst.gpu.names=[RTX 5060 Ti]").Stderr, "a newer burst.image")
	rig.Mentions(t, r.Expect(0, "offers", "job.yaml", "--set", "burst.countries=JP").Stderr, "burst.countries")
}

func modelsAndCountries(t *testing.T, quotesJSON string) string {
	var quotes []struct {
		Model    string `json:"gpu_name"`
		Location string
	}
	rig.Must(t, json.Unmarshal([]byte(quotesJSON), &quotes))
	var models, countries []string
	for _, quote := range quotes {
		models = append(models, quote.Model)
		if _, country, known := strings.Cut(quote.Location, ", "); known {
			countries = append(countries, country)
		}
	}
	distinct := func(all []string) string {
		return strings.Join(slices.Compact(slices.Sorted(slices.Values(all))), ", ")
	}
	return distinct(models) + " in " + distinct(countries)
}

func TestAQuorumOfManyRentalsIsRentedWhole(t *testing.T) {
	const quorum = 34 // more than a search fetches by default
	r := newUser(t)
	server := market.StartAsIs(t, r, vasttest.Config{Offers: make([]vasttest.Offer, 2*quorum), Boot: time.Hour})
	r.Configure("vast: {poll_interval: 3s}")
	r.Start("submit", r.Write("job.yaml", fmt.Sprintf("{backend: vast, count: %d, command: toy, federate: {rounds: 1}, burst: {budget: 100}}", quorum)), "--wait")
	testenv.Await(t, "every rental", func() bool { return len(server.Instances()) == quorum })
	r.Expect(0, "cancel", "job")
	r.Wait(4, "job")
	if rentals, searches := len(server.History()), server.Count(vasttest.Search); rentals != quorum || searches != 1 {
		t.Errorf("%d rentals, after %d searches", rentals, searches)
	}
}
