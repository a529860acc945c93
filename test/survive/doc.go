// Package survive breaks things under the real fedsub program on a real Slurm cluster, and checks
// that runs still end with exactly the right model. It has only tests, which -short skips.
//
// Every run has `retries: 0` unless its test says otherwise, so a mishap that is taken for the
// command's own failure ends the run and fails the test.
package survive
