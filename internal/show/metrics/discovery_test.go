package metrics

import "testing"

func TestEndpoint(t *testing.T) {
	for text, want := range map[string]string{
		"127.0.0.1:9100": "127.0.0.1:9100", "gpu-3.cluster:080": "gpu-3.cluster:80", "[::1]:9100": "[::1]:9100",
		":9100": "a1:9100", "0.0.0.0:9100": "a1:9100", "[::]:9100": "a1:9100",
		"": "", "a1": "", "a1:": "", "a1:0": "", "a1:65536": "", "a1:+80": "", "a1:http": "", "http://a1:80": "", "a1:80/path": "",
		"me@a1:80": "", "a1/x:80": "", "a 1:80": "", "a1:80\na2:80": "", "<b>:80": "", "[::1%/x]:80": "",
	} {
		if got, ok := endpoint(text, "a1"); ok != (want != "") || ok && got != want {
			t.Errorf("%q gives %q, %v; want %q", text, got, ok, want)
		}
	}
}
