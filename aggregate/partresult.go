package aggregate

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"

	"github.com/fedsub/fedsub/aggregate/internal/tensorfile"
)

// ErrPartResults means that the results of parts are incomplete, damaged, or of another request, pass or release.
var ErrPartResults = errors.New("the results of the parts do not fit the request")

// PartResult is what one part hands to later calls. It survives encoding as JSON. It is usually small,
// but can take some hundred KiB with an optimizer or a zip format, and at most tens of MiB.
type PartResult struct {
	Part Part `json:"part"`
	// Data is for this package alone.
	Data []byte `json:"data"`
	// Seal is a checksum of the request and of the other fields.
	Seal []byte `json:"seal"`
}

// partFormat goes into each seal. Raise it when a partReport or the division of the work changes.
const partFormat = 1

const (
	measuringPass = "measure"
	writingPass   = "write"
)

// partReport is a PartResult's Data. Floats travel as their bits, since JSON has no infinity.
type partReport struct {
	Pass      string                   `json:"pass"`
	Borders   []uint64                 `json:"borders"`           // of each input
	Changes   [][]byte                 `json:"changes,omitempty"` // of each block
	Distances exactSums                `json:"distances,omitempty"`
	Norms     []packedNorms            `json:"norms,omitempty"` // of each block
	Files     []tensorfile.ShareResult `json:"files,omitempty"` // of each of the outputFiles
}

type packedNorms struct {
	Model  uint64 `json:"model"`
	Change uint64 `json:"change"`
	Pulled bool   `json:"pulled"`
}

func (n norms) pack() packedNorms {
	return packedNorms{math.Float64bits(n.model), math.Float64bits(n.change), n.pulled}
}

func (p packedNorms) unpack() norms {
	return norms{math.Float64frombits(p.Model), math.Float64frombits(p.Change), p.Pulled}
}

func packFloats(values ...float64) (data []byte) {
	for _, value := range values {
		data = binary.LittleEndian.AppendUint64(data, math.Float64bits(value))
	}
	return data
}

func unpackFloats(data []byte) (values []float64) {
	for value := range slices.Chunk(data, 8) {
		values = append(values, math.Float64frombits(binary.LittleEndian.Uint64(value)))
	}
	return values
}

// identity describes all that decides the outputs' bytes. It leaves out the folders of the files, which
// another host may know under other paths.
func (j *job) identity() []byte {
	hash := sha256.New()
	fmt.Fprintln(hash, partFormat, j.Strategy, j.Step, j.MasterWeights, j.Format, filepath.Base(j.Output), j.output.Blocks(), hex.EncodeToString(j.noiseKey))
	for _, in := range j.inputs() {
		fmt.Fprintln(hash, in.index, filepath.Base(in.Path), in.Weight, in.late, in.oldBase)
		if in.Digest != nil {
			fmt.Fprintln(hash, in.Digest.Manifest())
		}
	}
	return hash.Sum(nil)
}

func (r PartResult) seal(identity []byte) []byte {
	hash := sha256.New()
	fmt.Fprintln(hash, hex.EncodeToString(identity), r.Part)
	hash.Write(r.Data)
	return hash.Sum(nil)
}

func (j *job) sealReport(part Part, report partReport) (PartResult, error) {
	data, err := json.Marshal(report)
	if err != nil {
		return PartResult{}, err
	}
	result := PartResult{Part: part, Data: data}
	result.Seal = result.seal(j.identity())
	return result, nil
}

// openReports returns the reports of all parts of one pass, in order, if they agree on the inputs' bytes.
func (j *job) openReports(pass string, results []PartResult) ([]partReport, error) {
	if len(results) == 0 {
		return nil, fmt.Errorf("%w: there are none of the pass %q", ErrPartResults, pass)
	}
	results = slices.SortedFunc(slices.Values(results), func(a, b PartResult) int { return a.Part.Index - b.Part.Index })
	identity := j.identity()
	reports := make([]partReport, len(results))
	for i, result := range results {
		if result.Part != (Part{i, len(results)}) {
			return nil, fmt.Errorf("%w: want one for each of %d parts", ErrPartResults, result.Part.Of)
		}
		sound := bytes.Equal(result.Seal, result.seal(identity)) && json.Unmarshal(result.Data, &reports[i]) == nil
		if !sound || reports[i].Pass != pass {
			return nil, fmt.Errorf("%w: that of part %d is damaged, or of other work", ErrPartResults, i)
		}
	}
	return reports, j.compareBorders(reports)
}
