package scheduler

import (
	"github.com/kvhost/kvhost/host/internal/core/kv"
	"github.com/kvhost/kvhost/sdk"
)

func (r *Request) Computed() sdk.Tokens { return r.computed }
func (r *Request) Tables() []kv.Table   { return r.tables }
