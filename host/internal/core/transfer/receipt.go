package transfer

import "github.com/kvhost/kvhost/sdk"

// Receipt follows stores to their end, for a hand-off. The zero value expects nothing.
type Receipt struct {
	pending int
	lost    bool
}

// Done reports whether all its stores have ended.
func (r *Receipt) Done() bool { return r.pending == 0 }

// Lost reports whether the connector failed or declined one of its chunks, or never got it.
func (r *Receipt) Lost() bool { return r.lost }

// Expect adds a key to a receipt, just after Store or StoreIfAbsent was given its
// chunk. The store that it follows may be an earlier one of the same key.
func (t *Tracker) Expect(receipt *Receipt, key sdk.Key) {
	if !t.Storing(key) {
		receipt.lost = true
		return
	}
	receipt.pending++
	t.stores.receipts[key] = append(t.stores.receipts[key], receipt)
}

// settleReceipts tells those who expect a key whether the connector has it now.
func (t *Tracker) settleReceipts(key sdk.Key, stored bool) {
	for _, receipt := range t.stores.receipts[key] {
		receipt.pending--
		receipt.lost = receipt.lost || !stored
	}
	delete(t.stores.receipts, key)
}

// forgetStore is the one path on which a key's store ends.
func (t *Tracker) forgetStore(key sdk.Key) {
	t.settleReceipts(key, false)
	delete(t.stores.keys, key)
}
