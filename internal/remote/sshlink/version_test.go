package sshlink

import "testing"

func TestWhichSSHIsTooOld(t *testing.T) {
	for version, want := range map[string]bool{
		"OpenSSH_6.9p1": true, "OpenSSH_7.5p1": true, "OpenSSH_7.6p1 Ubuntu-4": false, "OpenSSH_10.0p2": false, "our site's wrapper": false,
	} {
		if tooOld(version) != want {
			t.Errorf("%s is too old: %t", version, !want)
		}
	}
}
