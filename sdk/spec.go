package sdk

import "time"

// Spec selects and configures a connector, as the `connector` key of the host's
// configuration does. A connector that starts others takes Specs as options and
// hands them to the client package.
type Spec struct {
	// Name is a built-in connector, or NAME of an installed kvhost-connector-NAME.
	Name string `json:"name"`
	// Path is the executable to run instead of looking for Name.
	Path Path `json:"path"`
	// SHA256, if set, is the digest that the executable must have, in hexadecimal.
	SHA256 string `json:"sha256"`
	// Attach is the socket of a plugin that is already running; see [Serve].
	Attach Path `json:"attach"`
	// ID names this connector in logs, reports and metrics; Name by default.
	ID   string `json:"id"`
	Role Role   `json:"role"`
	// Required makes the first start fail for good if the connector's store is down.
	Required bool `json:"required"`
	// Args and Env are added to the process's command line and environment.
	Args []string          `json:"args"`
	Env  map[string]string `json:"env"`
	// LookupTimeout and JobTimeout are how long a lookup, and any other call,
	// may take before it is cancelled. Zero means the default, here and below.
	LookupTimeout time.Duration `json:"lookup_timeout"`
	JobTimeout    time.Duration `json:"job_timeout"`
	// StartTimeout bounds launching and opening; StopTimeout, flushing and exiting.
	StartTimeout time.Duration `json:"start_timeout"`
	StopTimeout  time.Duration `json:"stop_timeout"`
	// Options reach the connector as they were written.
	Options map[string]any `json:"options"`
}
