package mooncake

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/kvhost/kvhost/sdk"
)

// resolveWith resolves options, over a config file unless its text is empty.
func resolveWith(t *testing.T, file string, given map[string]any) (settings, []string, error) {
	t.Helper()
	if file != "" {
		path := filepath.Join(t.TempDir(), "mooncake.json")
		if err := os.WriteFile(path, []byte(file), 0o600); err != nil {
			t.Fatal(err)
		}
		t.Setenv(configFileVariable, path)
	}
	o := defaults
	if err := sdk.DecodeOptions(given, &o, ""); err != nil {
		return settings{}, nil, err
	}
	return o.resolve(hardware{memory: 64 << 30, memoryLimitedBy: "on this machine", hasRDMA: true}, 4096)
}

func TestResolve(t *testing.T) {
	for _, c := range []struct {
		name, file string
		options    map[string]any
		change     func(*settings)
		warning    string
	}{
		{name: "nothing set", change: func(*settings) {}},
		{
			name: "a file has vLLM's defaults", file: `{"global_segment_size": 1024}`,
			change: func(s *settings) { s.Protocol, s.SegmentBytes, s.BufferBytes = "rdma", 1024, 4<<30 },
		},
		{
			name:   "a file counts in powers of 1024",
			file:   "\uFEFF\r\n" + `{"Protocol": "TCP", "global_segment_size": "0.5 gb", "local_buffer_size": "3MB", "tenant_id": "t"}` + "\r\n",
			change: func(s *settings) { s.SegmentBytes, s.BufferBytes, s.TenantID = 1<<29, 3<<20, "t" },
		},
		{
			name:    "options override the file, even with zero",
			file:    `{"master_server_address": "a:1", "metadata_server": "http://a/metadata", "device_name": "mlx5_0", "global_segment_size": "80GB"}`,
			options: map[string]any{"master_server_address": "etcd://b:2379", "global_segment_size": 0, "local_buffer_size": "16MiB"},
			change: func(s *settings) {
				s.Master, s.MetadataServer, s.Protocol, s.DeviceName = "etcd://b:2379", "http://a/metadata", "rdma", "mlx5_0"
			},
		},
		{
			name: "devices by GPU", file: `{"protocol": "efa", "global_segment_size": 0, "local_buffer_size": "16mb", "device_name_per_gpu": ["b", "a, b"]}`,
			change: func(s *settings) { s.Protocol, s.DeviceName = "efa", "a,b" },
		},
		{
			name: "unknown key", file: `{"protocol": "tcp", "global_segment_size": 0, "local_buffer_size": "16mb", "colour": 1}`,
			change: func(*settings) {}, warning: `mooncake.json: "colour" is ignored`,
		},
		{
			name: "device without RDMA", options: map[string]any{"device_name": "mlx5_0"},
			change: func(s *settings) { s.DeviceName = "mlx5_0" }, warning: "device_name has no effect",
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			want := settings{Master: "127.0.0.1:50051", MetadataServer: peerToPeer, Protocol: "tcp", BufferBytes: 16 << 20, Replicas: 1}
			c.change(&want)
			got, warnings, err := resolveWith(t, c.file, c.options)
			if err != nil || got != want {
				t.Errorf("got %+v, %v\nwant %+v", got, err, want)
			}
			if all := strings.Join(warnings, "\n"); !strings.Contains(all, c.warning) || (all == "") != (c.warning == "") {
				t.Errorf("warnings are %q, want %q", all, c.warning)
			}
		})
	}
}

func TestTheBufferHoldsEveryLoadThatRunsAtOnce(t *testing.T) {
	t.Setenv(configFileVariable, "")
	for value, want := range map[int]int64{4 << 10: 16 << 20, 1 << 20: 128 << 20, 20 << 20: 128 << 20, 80 << 20: 320 << 20} {
		if s, warnings, err := defaults.resolve(hardware{}, value); s.BufferBytes != want || warnings != nil || err != nil {
			t.Errorf("values of %d bytes: got %d, %q, %v; want %d", value, s.BufferBytes, warnings, err, want)
		}
	}
	given := defaults
	given.BufferSize = new(sdk.Size(16 << 20))
	s, warnings, _ := given.resolve(hardware{}, 20<<20)
	if s.BufferBytes != 16<<20 || len(warnings) != 1 || !strings.HasSuffix(warnings[0], "raise it to 128MiB") {
		t.Errorf("a buffer that was set too small: got %d, %q", s.BufferBytes, warnings)
	}
}

func TestResolveRefuses(t *testing.T) {
	for _, c := range []struct {
		file    string
		options map[string]any
		want    string
	}{
		{file: "{\n\"mode\": 1,\n}", want: "mooncake.json: line 3 is not JSON"},
		{file: `[]`, want: "must be a JSON object"},
		{file: strings.Repeat(" ", maxConfigFileBytes+1), want: "larger than 1MiB"},
		{file: `{"mode": "standalone-store"}`, want: `needs "global_segment_size": 0`},
		{file: `{"mode": "embedded", "global_segment_size": 0}`, want: "above 0"},
		{file: `{"global_segment_size": "lots"}`, want: `global_segment_size: "lots" is not a size`},
		{options: map[string]any{"config_file": "/nowhere.json"}, want: "config_file: open /nowhere.json"},
		{options: map[string]any{"master_server_address": "localhost"}, want: `master_server_address: "localhost" is not an address`},
		{options: map[string]any{"global_segment_size": "80GiB"}, want: "asks for 80GiB, but there is 64GiB on this machine"},
		{options: map[string]any{"local_buffer_size": 0}, want: "local_buffer_size: must be above 0"},
		{options: map[string]any{"master_server_address": "etcd://me:pw@b:2379"}, want: "cannot hold a user or a password"},
		{options: map[string]any{"replicas": 0}, want: "replicas: must be at least 1"},
		{options: map[string]any{"concurrency": 0}, want: "concurrency: must be from 1 to 64"},
	} {
		t.Run(c.want, func(t *testing.T) {
			if _, _, err := resolveWith(t, c.file, c.options); err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestRDMAWithoutADeviceFallsBackAloud(t *testing.T) {
	o := defaults
	o.Protocol, o.DeviceName = "rdma", "mlx5_0"
	s, warnings, err := o.resolve(hardware{}, 4096)
	if err != nil || s.Protocol != "tcp" || len(warnings) != 1 || !strings.Contains(warnings[0], "no RDMA device") {
		t.Errorf("got %+v, %q, %v", s, warnings, err)
	}
}

func TestVLLMsFiles(t *testing.T) {
	const dir = "../../../shared/configs/mooncake-file"
	if _, err := os.Stat(dir); err != nil {
		t.Skip("vLLM's sample files are not beside the repository")
	}
	const local = "127.0.0.1:50051"
	for name, want := range map[string]configFile{
		"embedded-rdma.json":    {Master: local, Protocol: "rdma", Mode: "embedded", SegmentSize: 80 << 30, BufferSize: 4 << 30},
		"standalone-store.json": {Master: local, Protocol: "rdma", Mode: "standalone-store", DeviceName: "mlx5_0", BufferSize: 4 << 30, EnableOffload: true},
		"tcp.json":              {Master: "127.0.0.1:19151", Protocol: "tcp", SegmentSize: 8 << 30, BufferSize: 256 << 20},
	} {
		want.MetadataServer = peerToPeer
		got, warnings, err := readConfigFile(filepath.Join(dir, name))
		if err != nil || !reflect.DeepEqual(got, want) || (len(warnings) > 0) != want.EnableOffload {
			t.Errorf("%s: got %+v, %q, %v\nwant %+v", name, got, warnings, err, want)
		}
	}
}

func FuzzParseConfigFile(f *testing.F) {
	f.Add([]byte(`{"mode": "embedded", "global_segment_size": "1.5gb", "local_buffer_size": 1e3, "x": [null]}`))
	f.Add([]byte("{\n"))
	f.Fuzz(func(t *testing.T, text []byte) {
		file, _, err := parseConfigFile(text)
		if err == nil && (file.SegmentSize < 0 || file.BufferSize < 0 || !slices.Contains([]string{"tcp", "rdma", "efa"}, file.Protocol)) {
			t.Errorf("accepted %+v", file)
		}
	})
}
