package coracle_test

import (
	"context"
	"fmt"
	"log"
	"testing"
	"time"

	"coracle"
)

// The test that the README shows.
func TestWeb(t *testing.T) {
	cluster := coracle.Start(t, coracle.WithManifests("testdata/web.yaml"))
	isReady := func(web coracle.Object) bool { return web.Int("status", "readyReplicas") == 3 }
	if _, err := coracle.WaitFor(context.Background(), cluster, "deployment/web", isReady); err != nil {
		t.Fatal(err)
	}
}

// A test would call Start, which needs no Close.
func Example() {
	ctx := context.Background()
	cluster, err := coracle.New(ctx, coracle.WithNodes(2), coracle.WithManifests("testdata/web.yaml"))
	if err != nil {
		log.Fatal(err)
	}
	defer cluster.Close()

	// Kubernetes evicts the pods of a lost node after about six minutes.
	if err := cluster.StopNode(ctx, "node01"); err != nil {
		log.Fatal(err)
	}
	if err := cluster.Advance(ctx, 10*time.Minute); err != nil {
		log.Fatal(err)
	}
	web, err := coracle.WaitFor(ctx, cluster, "deployment/web", func(web coracle.Object) bool {
		return web.Int("status", "readyReplicas") == 3
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(web.Condition("Available"))
	// Output: True
}

func ExampleGet() {
	ctx := context.Background()
	cluster, err := coracle.New(ctx, coracle.WithAPIOnly())
	if err != nil {
		log.Fatal(err)
	}
	defer cluster.Close()

	// With k8s.io/api, this would be corev1.Namespace.
	type Namespace struct{ Status struct{ Phase string } }
	namespace, err := coracle.Get[*Namespace](ctx, cluster, "namespace/default")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(namespace.Status.Phase)
	// Output: Active
}

func ExampleCluster_Inject() {
	ctx := context.Background()
	cluster, err := coracle.New(ctx, coracle.WithAPIOnly())
	if err != nil {
		log.Fatal(err)
	}
	defer cluster.Close()

	fault := coracle.Fault{Effect: coracle.LostReply, Client: "operator", Verbs: []string{"create"}, Kind: "Pod"}
	if err := cluster.Inject(ctx, fault); err != nil {
		log.Fatal(err)
	}
	// No client called "operator" has created a pod, so the fault has not tested anything.
	fmt.Println(cluster.ClearFaults(ctx) != nil)
	// Output: true
}

func ExampleNewClock() {
	ctx := context.Background()
	cluster, err := coracle.New(ctx, coracle.WithAPIOnly())
	if err != nil {
		log.Fatal(err)
	}
	defer cluster.Close()

	// With k8s.io/utils, the type arguments would be clock.Timer and clock.Ticker.
	clock, err := coracle.NewClock[coracle.Timer, coracle.Ticker](ctx, cluster)
	if err != nil {
		log.Fatal(err)
	}
	began := clock.Now()
	expired := clock.After(24 * time.Hour)
	if err := cluster.Advance(ctx, 48*time.Hour); err != nil {
		log.Fatal(err)
	}
	fmt.Println((<-expired).Sub(began).Round(time.Hour), clock.Since(began).Round(time.Hour))
	// Output: 24h0m0s 48h0m0s
}
