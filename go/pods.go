package coracle

import (
	"context"
	"errors"
	"fmt"
)

// Containers selects simulated containers of one pod. Each of its methods returns once the pod's status shows the change.
type Containers struct {
	cluster *Cluster
	pod     string
	name    string
}

// Containers selects the main containers of a pod. The pod is "NAME", "NAMESPACE/NAME" or a reference such as
// "pod/NAME -n NAMESPACE".
func (c *Cluster) Containers(pod string) Containers {
	return Containers{cluster: c, pod: pod}
}

// Named selects only the container of this name, which may be an init container.
func (c Containers) Named(name string) Containers {
	c.name = name
	return c
}

// Crash ends the containers' current run with exit code 1.
func (c Containers) Crash(ctx context.Context) error {
	return c.Exit(ctx, 1)
}

// Exit ends the containers' current run with this exit code.
func (c Containers) Exit(ctx context.Context, code uint8) error {
	return c.run(ctx, "crash", fmt.Sprintf("--exit-code=%d", code))
}

// Finish ends the containers' current run with exit code 0.
func (c Containers) Finish(ctx context.Context) error {
	return c.run(ctx, "finish")
}

// RunOutOfMemory ends the containers' current run as OOMKilled.
func (c Containers) RunOutOfMemory(ctx context.Context) error {
	return c.run(ctx, "oom")
}

// SetReady sets the containers' readiness, for this run and later ones.
func (c Containers) SetReady(ctx context.Context, ready bool) error {
	if ready {
		return c.run(ctx, "ready")
	}
	return c.run(ctx, "unready")
}

func (c Containers) run(ctx context.Context, action ...string) error {
	args := append(arguments{"pod"}, action...)
	setUnlessZero(&args, "container", c.name)
	return c.cluster.run(ctx, args.with(c.pod)...)
}

// A PodRule scripts every simulated container that matches it. Only its Settings are required.
type PodRule struct {
	// Settings are named like the sim.coracle.dev/ annotations: {"run-for": "30s", "exit-code": "1"}. They also set
	// usage, as in {"cpu": "250m"}, and the reply to an exec, as in {"exec-stdout": "ok"}.
	Settings map[string]string
	// Image selects containers by their image. Without a tag or a digest, it matches every version.
	Image string
	// Labels selects pods: "app=db,tier!=test".
	Labels string
	// Container selects containers by name. Without it, the rule is for the main containers.
	Container string
	// AllowUnmatched lets the test pass even if no container ever matches.
	AllowUnmatched bool
}

// AddPodRule applies a rule to the pods that exist and to later ones. A later rule overrides an earlier one, and a
// pod's own annotations override all rules. A rule that never matches fails the test: see [Cluster.Verify].
func (c *Cluster) AddPodRule(ctx context.Context, rule PodRule) error {
	if len(rule.Settings) == 0 {
		return errors.New("the pod rule has no Settings")
	}
	args := arguments{"pod", "rule"}
	setUnlessZero(&args, "image", rule.Image)
	setUnlessZero(&args, "selector", rule.Labels)
	setUnlessZero(&args, "container", rule.Container)
	args.setIf("allow-unmatched", rule.AllowUnmatched)
	return c.run(ctx, args.with(pairs(rule.Settings)...)...)
}

// ClearPodRules removes every rule. It then fails if one never matched.
func (c *Cluster) ClearPodRules(ctx context.Context) error {
	return c.run(ctx, "pod", "clear-rules")
}

// An Explanation is what the scheduler's rules say about each node, for one pod.
type Explanation struct {
	// Node is the node that the pod is bound to, if any.
	Node string
	// Summary is a sentence for people, and may change.
	Summary string
	// Nodes begins with those that the pod fits on, best first.
	Nodes []NodeVerdict
}

// A NodeVerdict is what the scheduler's rules say about one node.
type NodeVerdict struct {
	Node string
	// Refusals has the reason of each rule that refuses the node, by the rule's name. It is empty if the pod fits.
	Refusals map[string]string
	// Scores has the weighted score of each rule, by the rule's name. It is empty unless the pod fits.
	Scores map[string]int64
	// Score is the sum of the Scores.
	Score int64
}

// Why runs the scheduler's rules on every node, for a pod that is named as for [Cluster.Containers]. A pod that is
// already bound is treated as if it were taken off its node and scheduled again now.
func (c *Cluster) Why(ctx context.Context, pod string) (Explanation, error) {
	var explanation Explanation
	err := c.runJSON(ctx, &explanation, "why", "--json", "--", pod)
	return explanation, err
}
