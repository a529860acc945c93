package codec

import (
	"cmp"
	"slices"
	"strings"

	"github.com/fedsub/fedsub/aggregate"
	"github.com/fedsub/fedsub/aggregate/internal/kernel"
	"github.com/fedsub/fedsub/aggregate/internal/tensorfile"
)

// A run is a stretch of a file that holds one tensor, or else bytes between tensors.
type run struct {
	// name is empty between tensors.
	name   string
	dtype  kernel.DType
	file   uint32
	offset int64
	values int64
	// residualAt is where in a residual the first value's error is kept. Only a base's tensors have it.
	residualAt int64
}

func (r run) end() int64 { return r.offset + r.values*int64(r.dtype.Size()) }

// layout says where a model's tensors are.
type layout struct {
	// tensors has those whose values are plain, in the order of their names.
	tensors []run
	// scattered means that there are others, such as transposed or compressed ones.
	scattered bool
	// zipped has the files that are zip archives.
	zipped map[uint32]bool
	// residualSize has four bytes for each value that could be quantized.
	residualSize int64
}

// readLayout finds a model's tensors. What cannot be read as a model has none.
func readLayout(files *modelFiles) layout {
	l := layout{zipped: map[uint32]bool{}}
	model, err := tensorfile.Open(files.path)
	if err != nil {
		return l
	}
	defer model.Close()
	numbers := map[string]uint32{}
	for i, file := range files.list {
		numbers[file.name] = uint32(i)
	}
	for _, source := range model.Sources {
		var start [4]byte
		_, _ = source.ReadAt(start[:], 0) // A file that is shorter is no archive.
		if file, listed := numbers[source.Name]; listed {
			l.zipped[file] = string(start[:]) == "PK\x03\x04"
		}
	}
	for _, t := range model.Tensors {
		offset, plain := t.Plain()
		file, listed := numbers[t.Source.Name]
		switch {
		case t.Len() == 0:
		case plain && listed && t.Name != "":
			l.tensors = append(l.tensors, run{name: t.Name, dtype: t.DType, file: file, offset: offset, values: t.Len()})
		default:
			l.scattered = true
		}
	}
	slices.SortFunc(l.tensors, func(a, b run) int { return strings.Compare(a.name, b.name) })
	for i, t := range l.tensors {
		if quantizable(t.dtype) {
			l.tensors[i].residualAt = l.residualSize
			l.residualSize += 4 * t.values
		}
	}
	return l
}

// A pairing is a run of the model, and how to encode it.
type pairing struct {
	run
	// base has no dtype if there is none.
	base      run
	quantized bool
}

// planner pairs the runs of a model with those of its base.
type planner struct {
	request   *Request
	baseFiles map[string]uint32
	// byName and byBareName have the base's tensors, and taken those that are paired already.
	byName, byBareName map[string]run
	taken              map[string]bool
}

// plan returns, for each of the model's files, pairings that cover it from start to end.
func (e *encoder) plan() [][]pairing {
	p := planner{&e.Request, map[string]uint32{}, map[string]run{}, map[string]run{}, map[string]bool{}}
	for i, file := range e.base.list {
		p.baseFiles[file.name] = uint32(i)
	}
	for _, t := range e.baseLayout.tensors {
		p.byName[t.name], p.byBareName[tensorfile.BareName(t.name)] = t, t
	}
	tensors := make([][]run, len(e.model.list))
	for _, t := range e.modelLayout.tensors {
		tensors[t.file] = append(tensors[t.file], t)
	}
	plans := make([][]pairing, len(tensors))
	for i, file := range e.model.list {
		plans[i] = p.planFile(uint32(i), file, tensors[i])
	}
	return plans
}

func (p *planner) planFile(number uint32, file listedFile, tensors []run) (pairings []pairing) {
	var covered int64
	coverUpTo := func(offset int64) {
		if offset > covered {
			pairings = append(pairings, p.pairBytes(file.name, run{dtype: kernel.U8, file: number, offset: covered, values: offset - covered}))
		}
	}
	slices.SortStableFunc(tensors, func(a, b run) int { return cmp.Compare(a.offset, b.offset) })
	for _, t := range tensors {
		sharesValues := t.offset < covered // as tied weights do
		if sharesValues || t.end() > file.size {
			continue
		}
		coverUpTo(t.offset)
		pairings = append(pairings, p.pairTensor(t))
		covered = t.end()
	}
	coverUpTo(file.size)
	return pairings
}

// pairBytes pairs what is no tensor with the same place in the base, where it is often unchanged.
func (p *planner) pairBytes(fileName string, r run) pairing {
	file, found := p.baseFiles[fileName]
	// An update is decoded against a base whose CRCs are not those of the encoder's.
	if !found || p.request.isUpdate() {
		return pairing{run: r}
	}
	base := r
	base.file = file
	return pairing{run: r, base: base}
}

func (p *planner) pairTensor(t run) pairing {
	base, found := p.byName[t.name]
	if !found {
		base, found = p.byBareName[tensorfile.BareName(t.name)]
	}
	if !found || base.values != t.values || p.taken[base.name] {
		return pairing{run: t}
	}
	p.taken[base.name] = true
	buffers := aggregate.Strategy{Buffers: p.request.Buffers}
	mayRound := p.request.Bits != 0 && quantizable(t.dtype) && quantizable(base.dtype)
	return pairing{run: t, base: base, quantized: mayRound && !buffers.IsBuffer(base.name) && !buffers.IsBuffer(t.name)}
}

// A piece is as much of a pairing as is encoded at a time.
type piece struct {
	*pairing
	first int64 // the number of its first value in the run
}

func cut(pairings []pairing) (pieces []piece) {
	for i := range pairings {
		for first := int64(0); first < pairings[i].values; first += pieceValues {
			pieces = append(pieces, piece{&pairings[i], first})
		}
	}
	return pieces
}

func (p piece) count() int { return int(min(pieceValues, p.values-p.first)) }

// offsetIn returns where the piece begins in one of its two runs' files.
func (p piece) offsetIn(r run) int64 { return r.offset + p.first*int64(r.dtype.Size()) }
