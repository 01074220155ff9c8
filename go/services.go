package coracle

import "context"

// MapService sends the API server's calls to a Service, such as those to its webhooks, to a loopback address such as
// "127.0.0.1:9443". The program there needs a certificate for NAME.NAMESPACE.svc.
//
// The Service is "NAMESPACE/NAME", or "NAMESPACE/NAME:PORT" for one of its ports. It need not exist yet.
func (c *Cluster) MapService(ctx context.Context, service, address string) error {
	return c.run(ctx, "service", "map", "--", service, address)
}

// AdmitAll makes the admission webhooks of a Service allow every request unchanged, without being called. Use it for a
// chart whose webhook server is a simulated pod. The Service is named as for [Cluster.MapService].
func (c *Cluster) AdmitAll(ctx context.Context, service string) error {
	return c.run(ctx, "service", "admit", "--", service)
}

// ResetService undoes [Cluster.MapService] or [Cluster.AdmitAll]. It fails if neither is in force.
func (c *Cluster) ResetService(ctx context.Context, service string) error {
	return c.run(ctx, "service", "reset", "--", service)
}
