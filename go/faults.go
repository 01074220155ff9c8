package coracle

import (
	"context"
	"fmt"
	"time"
)

// An Effect is what a [Fault] does.
type Effect string

const (
	// Conflict answers an update or a patch with 409. The write has no effect.
	Conflict Effect = "conflict"
	// Throttle answers with 429. The fault's Duration is the Retry-After, rounded up to seconds.
	Throttle Effect = "throttle"
	// ServerError answers with 500. The request has no effect.
	ServerError Effect = "server-error"
	// Delay holds a request for the fault's Duration, and then serves it.
	Delay Effect = "delay"
	// LostReply commits a write, and answers with 504. A write that changes nothing is not a match.
	LostReply Effect = "lost-reply"
	// DroppedWatch ends a watch, which can be resumed without loss.
	DroppedWatch Effect = "dropped-watch"
	// ExpiredWatch sends a watch 410 in place of its next event. The client has to list again, and never sees that event.
	ExpiredWatch Effect = "expired-watch"
	// LaggingWatch delays one event of a watch, and all that follow it, by the fault's Duration.
	LaggingWatch Effect = "lagging-watch"
)

// A Fault is something that goes wrong between a client and the API server. Only its Effect is required.
//
// It fires once, on the first request that matches, unless it has Nth, Times, a Probability or Always. A fault that never
// matches fails the test: see [Cluster.Verify].
type Fault struct {
	Effect Effect
	// Duration is real time, for Throttle, Delay and LaggingWatch.
	Duration time.Duration

	// Client is a user name, or the program in a user agent. Coracle's own components match only if they are named.
	Client string
	// Verbs are named as in an RBAC role. A server-side apply is a "patch".
	Verbs []string
	// Kind is a kind or a resource that the cluster serves: "Pod", "deployments.apps" or "pods/status".
	Kind string
	// Name is an object's name. For a create that has none, its generateName is compared.
	Name string

	// Nth skips the matches before this one, so that 3 fires on the third.
	Nth int
	// Times is how often the fault fires before it stops.
	Times int
	// Probability, above 0 and at most 1, is the chance that the fault fires on each match.
	Probability float64
	// Seed decides which matches the Probability picks.
	Seed uint64
	// Always fires on every match, until faults are cleared.
	Always bool
	// AllowUnmatched lets the test pass even if no request ever matches.
	AllowUnmatched bool
}

// A FaultStatus is one fault, and what it has done so far.
type FaultStatus struct {
	// Description is the fault as on the command line. Its form may change.
	Description string
	// Matched counts the requests or watch events that have matched while the fault was active.
	Matched int
	// Injected counts those on which it has fired.
	Injected int
	// Exhausted is whether it has fired as often as it was asked to, and so is no longer active.
	Exhausted bool
	// Chaos is whether it is part of [Cluster.Chaos].
	Chaos bool
}

// Inject adds a fault.
func (c *Cluster) Inject(ctx context.Context, fault Fault) error {
	switch fault.Effect {
	case Throttle, Delay, LaggingWatch:
		if fault.Duration <= 0 {
			return fmt.Errorf("the fault %s needs a Duration above zero", fault.Effect)
		}
	case Conflict, ServerError, LostReply, DroppedWatch, ExpiredWatch:
		if fault.Duration != 0 {
			return fmt.Errorf("the fault %s takes no Duration", fault.Effect)
		}
	default:
		return fmt.Errorf("%q is not the Effect of a fault", fault.Effect)
	}
	args := arguments{"fault", string(fault.Effect)}
	if fault.Duration != 0 {
		args = append(args, fault.Duration.String())
	}
	args.setEach("verb", fault.Verbs)
	setUnlessZero(&args, "client", fault.Client)
	setUnlessZero(&args, "kind", fault.Kind)
	setUnlessZero(&args, "name", fault.Name)
	setUnlessZero(&args, "nth", fault.Nth)
	setUnlessZero(&args, "times", fault.Times)
	setUnlessZero(&args, "probability", fault.Probability)
	setUnlessZero(&args, "seed", fault.Seed)
	args.setIf("always", fault.Always)
	args.setIf("allow-unmatched", fault.AllowUnmatched)
	return c.run(ctx, args...)
}

// Chaos starts a mix of faults that any correct controller must survive, until [Cluster.ClearFaults]. It picks a seed,
// and returns it. The seed is also logged, so that a failed test shows how to repeat the run.
func (c *Cluster) Chaos(ctx context.Context) (seed uint64, err error) {
	var started struct{ Seed uint64 }
	err = c.runJSON(ctx, &started, "chaos", "--json")
	return started.Seed, err
}

// ChaosWithSeed is like [Cluster.Chaos], with the seed of an earlier run.
func (c *Cluster) ChaosWithSeed(ctx context.Context, seed uint64) error {
	return c.run(ctx, "chaos", fmt.Sprintf("--seed=%d", seed))
}

// Faults lists the faults since they were last cleared, exhausted ones too. The oldest is first, and chaos is last.
func (c *Cluster) Faults(ctx context.Context) ([]FaultStatus, error) {
	var faults []FaultStatus
	err := c.runJSON(ctx, &faults, "fault", "list", "--json")
	return faults, err
}

// ClearFaults removes every fault, stops chaos, and releases delayed requests and watch events. It then fails if a
// fault for some client, verb, kind, name or Nth match never matched.
func (c *Cluster) ClearFaults(ctx context.Context) error {
	return c.run(ctx, "fault", "clear")
}
