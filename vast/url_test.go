package vast

import "testing"

func TestTheKeyTravelsInTheClearOnlyOverLoopback(t *testing.T) {
	for address, want := range map[string]bool{
		DefaultURL: true, "http://127.0.0.1:80": true, "http://[::1]:80": true, "http://localhost": true,
		"http://vast.example": false, "http://127.0.0.1.example": false, "ftp://127.0.0.1": false, "vast.example": false,
	} {
		if err := checkURL(address); (err == nil) != want {
			t.Errorf("%s: %v", address, err)
		}
	}
}
