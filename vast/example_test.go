package vast_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/fedsub/fedsub/vast"
	"github.com/fedsub/fedsub/vast/vasttest"
)

// Rent the offer that is cheapest for a run, on the local stand-in, and give it back.
func Example() {
	server, err := vasttest.Start(vasttest.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	server.Inject(vasttest.Create, vasttest.OfferGone, 1)
	client, ctx := vast.New(server.URL, server.Key), context.Background()
	client.Pace = 0

	offers, err := client.Search(ctx, vast.Query{MinVRAMGB: 24, MaxPrice: 0.5, DiskGB: 40})
	if err != nil {
		log.Fatal(err)
	}
	usage := vast.Usage{DiskGB: 40, DownGBPerHour: 5, UpGBPerHour: 5}
	for _, offer := range vast.Rank(offers, usage) {
		id, err := client.Create(ctx, offer.ID, vast.Order{Label: "example-1", Image: "pytorch/pytorch:2.4.0-cuda12.4-cudnn9-runtime", DiskGB: 40})
		if errors.Is(err, vast.ErrOfferGone) && errors.Is(err, vast.ErrRejected) {
			continue
		}
		if err != nil {
			log.Fatal(err) // after ErrUnclear, look for the label in List
		}
		fmt.Printf("%s for $%.2f an hour\n", offer.GPUName, offer.Cost(usage))
		fmt.Println(client.Destroy(ctx, id))
		break
	}
	// Output:
	// RTX 4090 for $0.38 an hour
	// <nil>
}
