package mooncake

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/kvhost/kvhost/sdk"
)

const (
	configFileVariable       = "MOONCAKE_CONFIG_PATH"
	localHostnameVariable    = "MOONCAKE_REQUESTER_LOCAL_HOSTNAME"
	vllmAddressVariable      = "VLLM_HOST_IP"
	preferredSegmentVariable = "MOONCAKE_PREFERRED_SEGMENT"

	peerToPeer       = "P2PHANDSHAKE"
	maxConcurrency   = 64
	leastBufferBytes = 16 << 20
)

// options are what the operator wrote. Those that the config file can also set
// have no default here, so that an option overrides the file only when given.
type options struct {
	ConfigFile       sdk.Path  `json:"config_file" doc:"vLLM's Mooncake JSON file, which the other options override (default $MOONCAKE_CONFIG_PATH)"`
	Master           string    `json:"master_server_address" doc:"host:port of the master, or its etcd:// address (default 127.0.0.1:50051)"`
	MetadataServer   string    `json:"metadata_server" secret:"true" doc:"P2PHANDSHAKE (the default), or the metadata server's URL"`
	Protocol         string    `json:"protocol" oneof:"tcp rdma efa" doc:"how values travel (default tcp; rdma with a config file)"`
	DeviceName       string    `json:"device_name" doc:"RDMA devices, separated by commas (default: found by Mooncake)"`
	LocalHostname    string    `json:"local_hostname" doc:"this machine's address for peers (default $MOONCAKE_REQUESTER_LOCAL_HOSTNAME, or the one that reaches the master)"`
	SegmentSize      *sdk.Size `json:"global_segment_size" doc:"memory lent to the store; what it holds is lost when the connector stops (default 0)"`
	BufferSize       *sdk.Size `json:"local_buffer_size" doc:"the buffer through which Mooncake reads chunks from its disk (default: enough for the loads that run at once)"`
	TenantID         string    `json:"tenant_id" doc:"the tenant, on a master that has several"`
	PreferredSegment string    `json:"preferred_segment" doc:"the segment to try first when storing (default $MOONCAKE_PREFERRED_SEGMENT)"`
	Replicas         int       `json:"replicas" doc:"copies to keep of each chunk, each in another segment"`
	Concurrency      int       `json:"concurrency" doc:"loads and stores that run at once; each keeps a core busy"`
	Python           string    `json:"python" doc:"the interpreter that has Mooncake's wheel: a command or a path"`
}

var defaults = options{Replicas: 1, Concurrency: 2, Python: "python3"}

// settings are the options in effect, as the sidecar takes them.
type settings struct {
	Master           string `json:"master_server_address"`
	MetadataServer   string `json:"metadata_server"`
	Protocol         string `json:"protocol"`
	DeviceName       string `json:"device_name"`
	LocalHostname    string `json:"local_hostname"`
	SegmentBytes     int64  `json:"global_segment_size"`
	BufferBytes      int64  `json:"local_buffer_size"`
	TenantID         string `json:"tenant_id"`
	PreferredSegment string `json:"preferred_segment"`
	Replicas         int    `json:"replicas"`
}

// hardware is what the settings must fit.
type hardware struct {
	memory          int64
	memoryLimitedBy string
	hasRDMA         bool
}

// resolve lays the options over the config file, the environment and the defaults.
func (o options) resolve(m hardware, maxValueBytes int) (s settings, warnings []string, err error) {
	// Mooncake reads a batch from its disk into the local buffer, all at once. Twice
	// that leaves room for its allocator's rounding and gaps.
	staged := int64(o.Concurrency) * int64(largestBatch(maxValueBytes))
	enough := max(2*staged, leastBufferBytes)
	file := configFile{Protocol: "tcp", BufferSize: binarySize(enough)}
	if path := cmp.Or(string(o.ConfigFile), os.Getenv(configFileVariable)); path != "" {
		if file, warnings, err = readConfigFile(path); err != nil {
			if o.ConfigFile == "" {
				return s, nil, fmt.Errorf("$%s: %w", configFileVariable, err)
			}
			return s, nil, fmt.Errorf("config_file: %w", err)
		}
	}
	s = settings{
		Master:           firstSet(o.Master, file.Master, "127.0.0.1:50051"),
		MetadataServer:   firstSet(o.MetadataServer, file.MetadataServer, peerToPeer),
		Protocol:         firstSet(o.Protocol, file.Protocol),
		DeviceName:       firstSet(o.DeviceName, file.DeviceName),
		LocalHostname:    firstSet(o.LocalHostname, os.Getenv(localHostnameVariable)),
		SegmentBytes:     int64(*cmp.Or(o.SegmentSize, (*sdk.Size)(&file.SegmentSize))),
		BufferBytes:      int64(*cmp.Or(o.BufferSize, (*sdk.Size)(&file.BufferSize))),
		TenantID:         firstSet(o.TenantID, file.TenantID),
		PreferredSegment: firstSet(o.PreferredSegment, os.Getenv(preferredSegmentVariable)),
		Replicas:         o.Replicas,
	}
	if strings.EqualFold(s.MetadataServer, peerToPeer) {
		s.MetadataServer = peerToPeer
	}
	if 0 < s.BufferBytes && s.BufferBytes < staged {
		warnings = append(warnings, fmt.Sprintf("local_buffer_size is %v, so chunks on the master's --root_fs_dir may not load; raise it to %v",
			sdk.Size(s.BufferBytes), sdk.Size(enough)))
	}
	if s.Protocol == "tcp" && s.DeviceName != "" {
		warnings = append(warnings, "device_name has no effect with protocol tcp; set protocol to rdma, or remove it")
	}
	if s.Protocol != "tcp" && !m.hasRDMA {
		// Mooncake may fall back by itself, but silently, and with the window registered.
		warnings = append(warnings, "protocol is "+s.Protocol+", but this machine has no RDMA device, so tcp is used; it reaches only segment holders that use tcp")
		s.Protocol, s.DeviceName = "tcp", ""
	}
	if o.Concurrency < 1 || o.Concurrency > maxConcurrency {
		err = fmt.Errorf("concurrency: must be from 1 to %d, not %d", maxConcurrency, o.Concurrency)
	}
	return s, warnings, errors.Join(s.validate(m), err)
}

func (s settings) validate(m hardware) error {
	var problems []error
	if strings.Contains(s.Master, "@") {
		problems = append(problems, errors.New("master_server_address: it is logged, so it cannot hold a user or a password; remove them"))
	} else if !s.electsMaster() && !isHostPort(s.Master) {
		problems = append(problems, fmt.Errorf("master_server_address: %q is not an address; write one like 127.0.0.1:50051 or etcd://host:2379", s.Master))
	}
	if s.BufferBytes == 0 {
		problems = append(problems, errors.New("local_buffer_size: must be above 0; leave it out to have it sized for the chunks"))
	}
	if s.Replicas < 1 {
		problems = append(problems, fmt.Errorf("replicas: must be at least 1, not %d", s.Replicas))
	}
	if s.SegmentBytes > m.memory {
		problems = append(problems, fmt.Errorf("global_segment_size: asks for %v, but there is %v %s; lower it, or set 0 to use only the memory of other segment holders",
			sdk.Size(s.SegmentBytes), sdk.Size(m.memory>>20<<20), m.memoryLimitedBy))
	}
	return errors.Join(problems...)
}

// split returns the settings of the sidecar that makes the calls, and of the one that lends the segment.
func (s settings) split() (caller, lender settings) {
	caller, lender = s, s
	caller.SegmentBytes, lender.BufferBytes = 0, leastBufferBytes
	// With a port, the address is the segment's name, which only one of them can have.
	if host, _, err := net.SplitHostPort(s.LocalHostname); err == nil && s.SegmentBytes > 0 {
		caller.LocalHostname = host
	}
	return caller, lender
}

// electsMaster reports whether the address is that of a service, such as etcd,
// which names the current master.
func (s settings) electsMaster() bool { return strings.Contains(s.Master, "://") }

func isHostPort(address string) bool {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return false
	}
	number, err := strconv.ParseUint(port, 10, 16)
	return err == nil && number > 0 && host != ""
}

// interpreter treats the python option as a shell does: a path if it has a slash.
func (o options) interpreter(dir string) string {
	if strings.Contains(o.Python, "/") && !filepath.IsAbs(o.Python) {
		if path, err := filepath.Abs(filepath.Join(dir, o.Python)); err == nil {
			return path
		}
	}
	return firstSet(o.Python, defaults.Python)
}

func firstSet(values ...string) string {
	for _, value := range values {
		if value = strings.TrimSpace(value); value != "" {
			return value
		}
	}
	return ""
}
