package control

import (
	"net/http"
	"time"
)

// Explanation is the receipts of one reply, or a summary of the latest.
type Explanation struct {
	// Receipts has one for each prompt and sample of the reply, if an id was given.
	Receipts []Receipt `json:"receipts,omitempty"`
	// Latest sums the receipts that the host keeps, the first of which arrived at Since.
	Latest Usage     `json:"latest"`
	Since  time.Time `json:"since,omitzero"`
	// Off is why the cache is off now.
	Off string `json:"off,omitempty"`
	// OtherSettings is set if the store held only chunks of other settings when the host started.
	OtherSettings []Difference `json:"other_settings,omitempty"`
}

// Explain returns the receipts of the reply that had an id, if that is not empty.
func (h *Host) Explain(id string) Explanation {
	e := Explanation{Latest: newUsage(), Off: h.whyOff()}
	for i, receipt := range h.receipts.latest() {
		if i == 0 {
			e.Since = receipt.Arrived
		}
		e.Latest.add(receipt.Usage)
		if id != "" && receipt.answers(id) {
			e.Receipts = append(e.Receipts, receipt)
		}
	}
	e.OtherSettings = h.identities.differences
	return e
}

func (h *Host) serveExplain(w http.ResponseWriter, r *http.Request) error {
	writeJSON(w, http.StatusOK, h.Explain(r.URL.Query().Get("id")))
	return nil
}
