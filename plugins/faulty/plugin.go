package faulty

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kvhost/kvhost/sdk"
	"github.com/kvhost/kvhost/sdk/client"
)

const defaultChild = "offloading"

type options struct {
	Connector   sdk.Spec      `json:"connector" doc:"the connector to wrap; offloading by default"`
	Seed        int64         `json:"seed" doc:"seeds the draws; a restart draws afresh"`
	Delay       time.Duration `json:"delay" doc:"added to every load and store"`
	LookupDelay time.Duration `json:"lookup_delay" doc:"added to every lookup"`
	Bandwidth   sdk.Size      `json:"bandwidth" doc:"bytes a second that all loads and stores share; 0 for no limit"`
	FailLoad    float64       `json:"fail_load" doc:"the probability that a load fails"`
	FailStore   float64       `json:"fail_store" doc:"the probability that a store fails"`
	CorruptLoad float64       `json:"corrupt_load" doc:"the probability that a load succeeds with one bit flipped"`
	Hang        float64       `json:"hang" doc:"the probability that a load or store never ends, even when cancelled"`
	Crash       float64       `json:"crash" doc:"the probability that a load or store ends the process"`
}

// Plugin returns the faulty connector.
func Plugin() sdk.Plugin {
	return sdk.NewPlugin("faulty", "Wraps one connector and injects faults, to rehearse failures.", options{}, open)
}

func open(ctx context.Context, env sdk.Env, o options) (sdk.Connector, error) {
	if err := o.validate(env.Role); err != nil {
		return nil, err
	}
	if o.Connector.Path == "" {
		o.Connector.Name = cmp.Or(o.Connector.Name, defaultChild)
	}
	child, err := client.StartChild(ctx, o.Connector, env, client.ChildOptions{})
	if err != nil {
		return nil, err
	}
	return &faulty{Child: child, options: o, dice: newDice(o.Seed, env.Generation), link: newLink(o.Bandwidth), logger: env.Logger}, nil
}

func (o options) validate(own sdk.Role) error {
	var problems []error
	checkProbability := func(key string, p float64) {
		if p < 0 || p > 1 {
			problems = append(problems, fmt.Errorf("%s: %v is not a probability; write a number from 0 to 1", key, p))
		}
	}
	checkProbability("fail_load", o.FailLoad)
	checkProbability("fail_store", o.FailStore)
	checkProbability("corrupt_load", o.CorruptLoad)
	checkProbability("hang", o.Hang)
	checkProbability("crash", o.Crash)
	if o.Connector.Attach != "" {
		problems = append(problems, errors.New("connector.attach: an attached plugin would outlive a crash and could still write to the window; give a name or a path"))
	}
	if role := o.Connector.Role; role != sdk.Both && role != own {
		problems = append(problems, errors.New("connector.role: the wrapped connector has faulty's role; set it there"))
	}
	return errors.Join(problems...)
}
