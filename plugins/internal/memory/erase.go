package memory

import (
	"time"

	"github.com/kvhost/kvhost/sdk"
)

// DropTenant drops every key of a tenant.
func (t *Tier) DropTenant(tenant sdk.Tenant) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for key, value := range t.values {
		if value.tenant == tenant {
			t.remove(key)
		}
	}
}

// Expire drops the values that nobody has used for the TTL.
func (t *Tier) Expire() {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	if now.Sub(t.oldestUse) <= t.ttl {
		return
	}
	t.oldestUse = now
	for key, value := range t.values {
		if !t.expire(key, value, now) && value.used.Before(t.oldestUse) {
			t.oldestUse = value.used
		}
	}
}

// expire drops a value if its time is up, and reports whether it was.
func (t *Tier) expire(key sdk.Key, value *Value, now time.Time) bool {
	if now.Sub(value.used) <= t.ttl {
		return false
	}
	t.remove(key)
	t.expirations++
	return true
}

// oldest returns how long ago the stalest value was used. Of many values it takes a sample.
func (t *Tier) oldest() (age time.Duration) {
	const sample = 16 << 10
	now, sampled := time.Now(), 0
	for _, value := range t.values {
		age = max(age, now.Sub(value.used))
		if sampled++; sampled == sample {
			break
		}
	}
	return age
}

// renew returns a key's value with its TTL begun afresh, or nil if it has none or too old a one.
func (t *Tier) renew(key sdk.Key) *Value {
	value := t.values[key]
	if value == nil {
		return nil
	}
	now := time.Now()
	if t.ttl > 0 && t.expire(key, value, now) {
		return nil
	}
	value.used = now
	return value
}
