package coracle

import "testing"

func TestAServicesWebhooksAreAdmittedOrMapped(t *testing.T) {
	t.Parallel()
	cluster := Start(t, WithAPIOnly(), WithCRDs(widgetCRD), WithManifests("testdata/config/webhook/manifests.yaml"))
	const service = "system/webhook-service"
	wantError(t, cluster.ApplyText(ctx, widget("refused")), "failed calling webhook")
	check(t, cluster.AdmitAll(ctx, service))
	check(t, cluster.ApplyText(ctx, widget("admitted")))

	// This server's certificate is not for the Service, so an error about it shows that the call has arrived.
	server := cluster.WebhookServer()
	serveWebhooks(t, server.Address(), server.CertDir)
	check(t, cluster.MapService(ctx, service, server.Address()))
	wantError(t, cluster.ApplyText(ctx, widget("mapped")), "failed calling webhook", "certificate")

	check(t, cluster.ResetService(ctx, service))
	wantError(t, cluster.ResetService(ctx, service), service)
}
