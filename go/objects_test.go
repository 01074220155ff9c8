package coracle

import (
	"context"
	"errors"
	"path/filepath"
	"testing"
	"time"
)

type deployment struct {
	Status struct{ ReadyReplicas int }
}

type podList struct {
	Items []struct{ Spec struct{ NodeName string } }
}

func TestADeploymentRunsAndIsDeleted(t *testing.T) {
	t.Parallel()
	cluster := Start(t, WithNodes(1), WithManifests("testdata/web.yaml"))
	web := must(WaitFor(ctx, cluster, "deployment/web", func(web *deployment) bool { return web.Status.ReadyReplicas == 3 }))
	wantEqual(t, web.Status.ReadyReplicas, 3)
	wantEqual(t, get(cluster, "deploy/web").Condition("Available"), "True")
	wantEqual(t, must(Get[podList](ctx, cluster, "pods -l app=web")).Items[2].Spec.NodeName, "node01")

	wantError(t, errorOf(Get[*podList](ctx, cluster, "deployment/web")), "is a Deployment, which does not fit")
	wantError(t, errorOf(WaitFor[deployment](ctx, cluster, "deployments", nil)), "is a List, which does not fit")
	wantError(t, errorOf(WaitFor[Object](ctx, cluster, "gadget/one", nil)), "gadget")
	wantError(t, cluster.WaitForDeletion(ctx, "pods -l app=wbe"), "nothing has ever matched")

	check(t, cluster.Delete(ctx, "deployment/web"))
	check(t, cluster.WaitForDeletion(ctx, "pods -l app=web"))
	wantEqual(t, len(get(cluster, "pods").Objects("items")), 0)
}

func TestAWaitSeesALaterChangeWithItsTextIntact(t *testing.T) {
	t.Parallel()
	cluster := Start(t, WithAPIOnly())
	const text = "a\n\"b\" <&> \x1b \u0085 \u202e é 😀"
	changed := configMap("a")
	changed["data"] = Object{"text": text}
	check(t, cluster.ApplyObjects(ctx, configMap("a"), configMap("b")))
	seen := must(WaitFor(ctx, cluster, "configmap/a", func(a Object) bool {
		check(t, cluster.ApplyObjects(ctx, changed))
		return a["data"] != nil
	}))
	wantEqual(t, seen.Text("data", "text"), text)
	wantError(t, cluster.ApplyObjects(ctx, configMap("c"), Object{"kind": "Pod"}), ":2: ", "apiVersion")
}

func TestAWaitEndsWithItsContext(t *testing.T) {
	t.Parallel()
	cluster := Start(t, WithNodes(1))
	runPod(t, cluster, "picky", Object{"nodeSelector": Object{"disk": "ssd"}})
	check(t, cluster.Advance(ctx, 0))
	short, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
	defer cancel()
	_, err := WaitFor(short, cluster, "pod/picky", func(pod Object) bool { return pod.Condition("Ready") == "True" })
	wantError(t, err, "timed out", "kind: Pod", "didn't match Pod's node affinity")
	wantEqual(t, errors.Is(err, context.DeadlineExceeded), true)

	cancelled, cancel := context.WithCancel(ctx)
	defer cancel()
	_, err = WaitFor(cancelled, cluster, "pod/picky", func(Object) bool {
		cancel()
		return false
	})
	wantEqual(t, err, context.Canceled)

	_, err = WaitFor(ctx, cluster, "pod/picky", func(Object) bool { return cluster.Close() != nil })
	wantEqual(t, err, errClosed)
}

func TestASnapshotStartsAnotherCluster(t *testing.T) {
	t.Parallel()
	prepared := Start(t, WithAPIOnly())
	check(t, prepared.ApplyObjects(ctx, configMap("kept")))
	path := filepath.Join(t.TempDir(), "prepared.json")
	check(t, prepared.Snapshot(ctx, path))
	restored := Start(t, WithAPIOnly(), WithSnapshot(path))
	wantEqual(t, get(restored, "cm/kept").Text("metadata", "uid"), get(prepared, "cm/kept").Text("metadata", "uid"))
}
