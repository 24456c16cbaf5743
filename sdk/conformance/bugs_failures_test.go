package conformance_test

import (
	"slices"

	"github.com/kvhost/kvhost/sdk/internal/pb"
)

// addExplanations makes the reference give reasons, and the health of a store that works.
func (r *reference) addExplanations() {
	r.opened.ExplainsFailures = true
	r.after(load, func(j *job) {
		j.reply.Reasons = make([]string, len(j.reply.Outcomes))
		for i, outcome := range j.reply.Outcomes {
			if outcome == pb.Outcome_OUTCOME_FAILED {
				j.reply.Reasons[i] = "it has another length"
			}
		}
	})
	r.after(stats, func(j *job) { j.reply.Health = []*pb.Health{{Source: "local"}} })
}

func init() { bugs = append(bugs, bugsInExplanations...) }

var bugsInExplanations = []bug{
	{"gives one reason for a whole load", "failures/reasons", "C34", func(r *reference) {
		r.after(load, func(j *job) { j.reply.Reasons = []string{"it has another length"} })
	}},
	{"gives a reason for a chunk that loaded", "failures/reasons", "C34", func(r *reference) {
		r.after(load, func(j *job) { j.reply.Reasons = slices.Repeat([]string{"no error"}, len(j.items)) })
	}},
	{"is down and does not say why", "failures/health", "C34", func(r *reference) {
		r.after(stats, func(j *job) { j.reply.Health[0].Down = true })
	}},
	{"reports a store twice", "failures/health", "C34", func(r *reference) {
		r.after(stats, func(j *job) { j.reply.Health = append(j.reply.Health, j.reply.Health...) })
	}},
}
