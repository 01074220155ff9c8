// Package coracle gives each test a Kubernetes cluster of its own, which starts in milliseconds.
//
//	func TestWebsite(t *testing.T) {
//		t.Parallel()
//		cluster := coracle.Start(t, coracle.WithCRDs("config/crd/bases"))
//		cfg := coracle.RESTConfig[rest.Config](cluster)
//		// Start your manager with cfg, as you would under envtest.
//	}
//
// The cluster has a scheduler, the built-in controllers and three simulated nodes. A test can advance its clock, make
// its API calls, nodes and containers fail, and read every request that the controller has made.
//
// The package needs only the standard library, so it works with any version of client-go. It runs the coracle program,
// which must be on PATH or named by the variable CORACLE_BIN, and must be of this package's [Version].
//
// # Getting a cluster
//
// [Start] is for one test or Ginkgo spec. [New] is for TestMain. [Connect] adds the test controls to a suite that runs
// Coracle through envtest. [Explore] starts many clusters, to look for a controller's bugs.
//
// # References
//
// [Get], [WaitFor] and their relatives name objects by the text that you would write after "kubectl get".
// "deployment/web" and "deploy/web -n shop" name one object. "pods", "pods -A" and "pods -l app=web" name a list.
//
// # Timeouts
//
// A wait ends at its context's deadline, or after 30 seconds of real time if the context has none. Its error then shows
// the objects, their events, why their pods are not ready, and the requests that the API server has lately refused.
package coracle
