// Package multiprog writes the files that tell srun what to run where: multi-prog files and
// hostfiles. It also expands and compresses Slurm's host lists.
package multiprog

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
)

// Slurm refuses longer lines and, before 25.05, larger files. It drops surplus words silently.
const (
	maxWords     = 127 // the program and 126 arguments
	maxLineBytes = 16380
	maxFileBytes = 60000
)

// Program is what a block of consecutive tasks runs.
type Program struct {
	Tasks int
	// Args are the program and its arguments. They arrive unchanged: no shell is involved.
	Args []string
	// AppendRank adds the task's rank within the step as a last argument.
	AppendRank bool
}

// Render returns a file for srun --multi-prog. Ranks count from 0 through the programs.
func Render(programs ...Program) ([]byte, error) {
	if len(programs) == 0 {
		return nil, errors.New("a multi-prog file needs at least one program")
	}
	var file []byte
	rank := 0
	for _, program := range programs {
		line, err := program.line(rank)
		if err != nil {
			return nil, fmt.Errorf("multi-prog line for rank %d: %w", rank, err)
		}
		file = append(file, line...)
		rank += program.Tasks
	}
	if len(file) > maxFileBytes {
		return nil, fmt.Errorf("the multi-prog file has %d bytes, and Slurm reads at most %d; put the arguments in a file", len(file), maxFileBytes)
	}
	return file, nil
}

func (p Program) line(first int) (string, error) {
	if p.Tasks < 1 || len(p.Args) == 0 || p.Args[0] == "" {
		return "", errors.New("needs a program and at least one task")
	}
	var words []string
	for _, arg := range p.Args {
		if strings.ContainsFunc(arg, unicode.IsControl) {
			return "", fmt.Errorf("%q holds a control character, which Slurm cannot pass on", arg)
		}
		// Only single quotes group words and keep % from being expanded.
		words = append(words, "'"+strings.ReplaceAll(arg, "'", `'\''`)+"'")
	}
	if p.AppendRank {
		words = append(words, "%t")
	}
	if len(words) > maxWords {
		return "", fmt.Errorf("has %d arguments, and Slurm passes on at most %d; put them in a file", len(words)-1, maxWords-1)
	}
	ranks := fmt.Sprint(first)
	if p.Tasks > 1 {
		ranks = fmt.Sprintf("%d-%d", first, first+p.Tasks-1)
	}
	line := ranks + " " + strings.Join(words, " ") + "\n"
	if len(line) > maxLineBytes {
		return "", fmt.Errorf("has %d bytes, and Slurm reads at most %d; put the arguments in a file", len(line), maxLineBytes)
	}
	return line, nil
}
