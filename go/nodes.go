package coracle

import "context"

// A Node is a simulated machine for [Cluster.AddNode]. Only its Name is required.
type Node struct {
	Name   string
	Zone   string
	Labels map[string]string
	// Taints are written as for kubectl: "dedicated=db:NoSchedule".
	Taints []string
	// Capacity replaces or adds to the default resources: {"cpu": "16", "example.com/gpu": "2"}.
	Capacity map[string]string
}

// AddNode starts a simulated machine, and returns once its node can take pods.
func (c *Cluster) AddNode(ctx context.Context, node Node) error {
	args := arguments{"node", "add"}
	setUnlessZero(&args, "zone", node.Zone)
	args.setEach("label", pairs(node.Labels))
	args.setEach("taint", node.Taints)
	args.setEach("capacity", pairs(node.Capacity))
	return c.run(ctx, args.with(node.Name)...)
}

// StopNode stops a node as a power cut would. Its Node object changes only after the node monitor's grace period, which
// [Cluster.Advance] can skip.
func (c *Cluster) StopNode(ctx context.Context, name string) error {
	return c.run(ctx, "node", "stop", "--", name)
}

// PartitionNode disconnects a node from the API server. Its containers keep running, but its requests fail and its
// watches stall.
func (c *Cluster) PartitionNode(ctx context.Context, name string) error {
	return c.run(ctx, "node", "partition", "--", name)
}

// RestoreNode brings back a stopped or partitioned node. If it was stopped, its containers have exited with code 255.
func (c *Cluster) RestoreNode(ctx context.Context, name string) error {
	return c.run(ctx, "node", "restore", "--", name)
}

// RemoveNode stops a node for good. The node controller deletes it once it is unreachable.
func (c *Cluster) RemoveNode(ctx context.Context, name string) error {
	return c.run(ctx, "node", "remove", "--", name)
}

// StopZone does [Cluster.StopNode] to every node of a zone at once.
func (c *Cluster) StopZone(ctx context.Context, zone string) error {
	return c.run(ctx, "node", "stop", "--zone="+zone)
}

// PartitionZone does [Cluster.PartitionNode] to every node of a zone at once.
func (c *Cluster) PartitionZone(ctx context.Context, zone string) error {
	return c.run(ctx, "node", "partition", "--zone="+zone)
}

// RestoreZone does [Cluster.RestoreNode] to every node of a zone at once.
func (c *Cluster) RestoreZone(ctx context.Context, zone string) error {
	return c.run(ctx, "node", "restore", "--zone="+zone)
}

// RemoveZone does [Cluster.RemoveNode] to every node of a zone at once.
func (c *Cluster) RemoveZone(ctx context.Context, zone string) error {
	return c.run(ctx, "node", "remove", "--zone="+zone)
}
