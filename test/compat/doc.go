// Package compat checks that this version opens and resumes the homes that earlier ones wrote.
// It has only tests.
//
// testdata has one saved home for each state format. Once a format has been released its file
// never changes. To save the present format:
//
//	go test ./test/compat -run TestSavedHomes -save
package compat
