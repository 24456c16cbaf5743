package mooncake

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/kvhost/kvhost/sdk"
)

const maxConfigFileBytes = 1 << 20

// configFile is the JSON file that vLLM's MooncakeStoreConnector reads.
type configFile struct {
	Master         string     `json:"master_server_address"`
	MetadataServer string     `json:"metadata_server"`
	Protocol       string     `json:"protocol" oneof:"tcp rdma efa"`
	DeviceName     string     `json:"device_name"`
	DevicePerGPU   []string   `json:"device_name_per_gpu"`
	Mode           string     `json:"mode" oneof:"embedded standalone-store"`
	SegmentSize    binarySize `json:"global_segment_size"`
	BufferSize     binarySize `json:"local_buffer_size"`
	TenantID       string     `json:"tenant_id"`
	EnableOffload  bool       `json:"enable_offload"`
}

// binarySize is a size as vLLM reads it: KB, MB and GB are powers of 1,024.
type binarySize sdk.Size

var decimalUnit = regexp.MustCompile(`(?i)^([\s\d.]+[kmgt])b\s*$`)

func (s *binarySize) UnmarshalText(text []byte) error {
	return (*sdk.Size)(s).UnmarshalText(decimalUnit.ReplaceAll(text, []byte("${1}iB")))
}

func readConfigFile(path string) (configFile, []string, error) {
	source, err := os.Open(path)
	if err != nil {
		return configFile{}, nil, err
	}
	defer source.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(source, unicode.BOMOverride(transform.Nop)), maxConfigFileBytes+1))
	if err != nil {
		return configFile{}, nil, err
	}
	file, warnings, err := parseConfigFile(text)
	if err != nil {
		return configFile{}, nil, fmt.Errorf("%s: %w", path, err)
	}
	for i, warning := range warnings {
		warnings[i] = path + ": " + warning
	}
	return file, warnings, nil
}

// parseConfigFile gives omitted keys vLLM's defaults, so that a file means the same to both.
func parseConfigFile(text []byte) (file configFile, warnings []string, err error) {
	entries, err := parseObject(text)
	if err != nil {
		return file, nil, err
	}
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		if !isConfigFileKey(key) {
			warnings = append(warnings, fmt.Sprintf("%q is ignored, as it is by vLLM", key))
			delete(entries, key)
		}
	}
	file = configFile{Protocol: "rdma", SegmentSize: 4 << 30, BufferSize: 4 << 30}
	if err := sdk.DecodeOptions(entries, &file, ""); err != nil {
		return file, nil, err
	}
	switch {
	case file.DeviceName != "" && file.DevicePerGPU != nil:
		return file, nil, errors.New("set device_name or device_name_per_gpu, not both")
	case file.Mode == "embedded" && file.SegmentSize == 0:
		return file, nil, errors.New(`mode "embedded" needs a global_segment_size above 0; to lend no memory, use mode "standalone-store"`)
	case file.Mode == "standalone-store" && file.SegmentSize != 0:
		return file, nil, errors.New(`mode "standalone-store" needs "global_segment_size": 0; to lend memory, use mode "embedded"`)
	}
	if file.DevicePerGPU != nil {
		// The window is in host memory, so it is no nearer to one GPU's devices than to another's.
		devices := strings.Split(strings.ReplaceAll(strings.Join(file.DevicePerGPU, ","), " ", ""), ",")
		slices.Sort(devices)
		file.DeviceName = strings.Join(slices.Compact(devices), ",")
	}
	if file.EnableOffload {
		warnings = append(warnings, "enable_offload changes nothing here; turn SSD offloading on in the master and the segment holders")
	}
	return file, warnings, nil
}

func parseObject(text []byte) (map[string]any, error) {
	if len(text) > maxConfigFileBytes {
		return nil, fmt.Errorf("is larger than %v, so it is not a Mooncake config file", sdk.Size(maxConfigFileBytes))
	}
	var entries map[string]any
	err := json.Unmarshal(text, &entries)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return nil, fmt.Errorf("line %d is not JSON: %w", 1+bytes.Count(text[:syntax.Offset], []byte("\n")), err)
	}
	if err != nil || entries == nil {
		return nil, errors.New(`must be a JSON object, such as {"master_server_address": "127.0.0.1:50051"}`)
	}
	return entries, nil
}

func isConfigFileKey(key string) bool {
	return slices.ContainsFunc(reflect.VisibleFields(reflect.TypeFor[configFile]()), func(field reflect.StructField) bool {
		return strings.EqualFold(field.Tag.Get("json"), key)
	})
}
