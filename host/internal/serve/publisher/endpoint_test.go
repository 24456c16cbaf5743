package publisher

import "testing"

func TestAWildcardIsLoopback(t *testing.T) {
	for _, c := range []struct {
		endpoint, server, want string
		binds                  bool
	}{
		{"tcp://*:5557", "127.0.0.1:8000", "127.0.0.1:5557", true},
		{"tcp://*:5557", "[::1]:8000", "[::1]:5557", true},
		{"tcp://*:5557", ":8000", "127.0.0.1:5557", true},
		{"tcp://*:5557", "192.0.2.7:8000", "127.0.0.1:5557", true},
		{"tcp://0.0.0.0:5557", "127.0.0.1:8000", "0.0.0.0:5557", true},
		{"tcp://[::]:5557", "127.0.0.1:8000", "[::]:5557", true},
		{"tcp://127.0.0.1:5557", "0.0.0.0:8000", "127.0.0.1:5557", false},
		{"ipc:///run/events", "127.0.0.1:8000", "/run/events", true},
	} {
		if _, address := resolve(c.endpoint, c.server); address != c.want || binds(c.endpoint) != c.binds {
			t.Errorf("%+v: got %s, and binds is %v", c, address, binds(c.endpoint))
		}
	}
}
