package gpu

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// nvidiaFault matches what stands in a broken card's fields. A sound card may also lack a number:
// [N/A] with unified memory, [Insufficient Permissions] when it is split by MIG.
var nvidiaFault = regexp.MustCompile(`(?i)ERR!|\[[^]]*(error|lost|reset)[^]]*\]`)

func nvidiaCards(ctx context.Context, t tool) (cards []Card, err error) {
	out, err := t.run(ctx, "--query-gpu=index,uuid,name,memory.total,memory.used", "--format=csv,noheader,nounits")
	for line := range strings.Lines(out) {
		fields := csvFields(line)
		index, notRow := strconv.Atoi(fields[0])
		if notRow != nil || len(fields) < 5 {
			continue // warnings come on standard output too
		}
		if fault := nvidiaFault.FindString(line); fault != "" {
			err = cmp.Or(err, fmt.Errorf("nvidia-smi shows %s for GPU %d", fault, index))
			continue
		}
		total := len(fields) - 2
		memory, _ := strconv.Atoi(fields[total])
		cards = append(cards, Card{Index: index, UUID: fields[1], Name: strings.Join(fields[2:total], ", "), MemoryMiB: memory})
	}
	return cards, err
}

func nvidiaHolders(ctx context.Context, t tool, cards []Card) (map[int][]int, error) {
	out, err := t.run(ctx, "--query-compute-apps=gpu_uuid,pid", "--format=csv,noheader")
	holders := map[int][]int{}
	for line := range strings.Lines(out) {
		fields := csvFields(line)
		for _, card := range cards {
			if len(fields) == 2 && card.UUID == fields[0] {
				pid, _ := strconv.Atoi(fields[1]) // a hidden process is no worker of ours
				holders[card.Index] = append(holders[card.Index], pid)
			}
		}
	}
	return holders, err
}

// csvFields splits a row. nvidia-smi quotes nothing.
func csvFields(line string) []string {
	fields := strings.Split(line, ",")
	for i := range fields {
		fields[i] = strings.TrimSpace(fields[i])
	}
	return fields
}
