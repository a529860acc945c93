// Package compat checks that this version and earlier ones can share a home. It has only tests.
//
// Some build an old commit from the repository's history, and run that program beside this one.
// Others open the home that is saved in testdata, and so need no history. That file never changes.
// It was written by:
//
//	go test ./test/compat -run TestSavedHomes -save
package compat
