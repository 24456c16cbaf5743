package mooncake

import (
	"bytes"

	"github.com/hashicorp/go-hclog"
)

// outputLog passes on Mooncake's own log, which has a line for every failed key,
// at debug level.
type outputLog struct {
	logger hclog.Logger
	tail   []byte
}

func (o *outputLog) Write(p []byte) (int, error) {
	const kept = 400
	for line := range bytes.Lines(p) {
		o.logger.Debug("sidecar output", "line", string(bytes.TrimSpace(line)))
	}
	o.tail = append(o.tail, p...)
	o.tail = o.tail[max(0, len(o.tail)-kept):]
	return len(p), nil
}

// lastLine may be called once the process is gone.
func (o *outputLog) lastLine() string {
	tail := bytes.TrimSpace(o.tail)
	return string(tail[bytes.LastIndexByte(tail, '\n')+1:])
}
