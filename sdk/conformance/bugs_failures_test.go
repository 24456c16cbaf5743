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
	{"gives one reason for a whole load", "window/wrong-length", "C34", func(r *reference) {
		r.after(load, func(j *job) { j.reply.Reasons = []string{"it has another length"} })
	}},
	{"gives a reason for a chunk that loaded", "window/wrong-length", "C34", func(r *reference) {
		r.after(load, func(j *job) { j.reply.Reasons = slices.Repeat([]string{"no error"}, len(j.items)) })
	}},
	{"is down and does not say why", "history/simple", "C34", func(r *reference) {
		r.after(stats, func(j *job) { j.reply.Health[0].Down = true })
	}},
	{"quotes its password in a reason", "options/log", "C5", func(r *reference) {
		r.handlers[load] = func(j *job) {
			for _, it := range j.items {
				r.load(&job{items: []item{it}, reply: j.reply})
				j.reply.Reasons = append(j.reply.Reasons, "")
				if j.reply.Error != nil {
					j.reply.Error = nil
					j.answer(pb.Outcome_OUTCOME_FAILED)
					j.reply.Reasons[len(j.reply.Reasons)-1] = "reading from " + r.open.OptionsJson
				}
			}
		}
	}},
	{"quotes its password in its health", "options/log", "C5", func(r *reference) {
		r.after(stats, func(j *job) { j.reply.Health[0].LastError = &pb.Error{Message: "dialling " + r.open.OptionsJson} })
	}},
	{"reports a store twice", "history/simple", "C34", func(r *reference) {
		r.after(stats, func(j *job) { j.reply.Health = append(j.reply.Health, j.reply.Health...) })
	}},
}
