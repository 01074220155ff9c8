package coracle

import (
	"encoding/json"
	"testing"
	"time"
)

func runPod(t *testing.T, cluster *Cluster, name string, spec Object) {
	t.Helper()
	spec["containers"] = []Object{{"name": "app", "image": "nginx:1"}}
	check(t, cluster.ApplyObjects(ctx, Object{"apiVersion": "v1", "kind": "Pod", "metadata": Object{"name": name}, "spec": spec}))
}

func TestALostZonesPodIsEvictedAfterFiveMinutes(t *testing.T) {
	t.Parallel()
	cluster := Start(t)
	runPod(t, cluster, "stopped", Object{"nodeName": "node01"})
	runPod(t, cluster, "partitioned", Object{"nodeName": "node02"})
	isEvicted := func(pod string) bool { return get(cluster, "pod/"+pod).Text("metadata", "deletionTimestamp") != "" }
	check(t, cluster.StopZone(ctx, "zone-a"))
	check(t, cluster.PartitionNode(ctx, "node02"))
	began := must(cluster.Now(ctx))
	check(t, cluster.Advance(ctx, 4*time.Minute))
	wantEqual(t, isEvicted("stopped"), false)
	check(t, cluster.Advance(ctx, 3*time.Minute))
	wantEqual(t, isEvicted("stopped") && isEvicted("partitioned"), true)
	wantEqual(t, must(cluster.Now(ctx)).Sub(began) >= 7*time.Minute, true)

	check(t, cluster.RestoreNode(ctx, "node01"))
	check(t, cluster.RestoreZone(ctx, "zone-b"))
	check(t, cluster.Settle(ctx))
	wantEqual(t, len(get(cluster, "pods").Objects("items")), 0)
	wantError(t, cluster.Advance(ctx, -time.Second), "never goes back")
}

func TestContainersFollowRulesAndCommands(t *testing.T) {
	t.Parallel()
	cluster := Start(t, WithNodes(1))
	check(t, cluster.AddPodRule(ctx, PodRule{Image: "nginx", Settings: map[string]string{"ready": "false"}}))
	runPod(t, cluster, "web", Object{})
	status := func() Object { return get(cluster, "pod/web").Objects("status", "containerStatuses")[0] }
	check(t, cluster.Containers("default/web").Exit(ctx, 7))
	wantEqual(t, status().Int("lastState", "terminated", "exitCode"), 7)
	wantEqual(t, status().Field("ready"), any(false))
	check(t, cluster.ClearPodRules(ctx))
	wantEqual(t, status().Field("ready"), any(true))

	check(t, cluster.Containers("pod/web").Named("app").SetReady(ctx, false))
	check(t, cluster.Containers("web").RunOutOfMemory(ctx))
	check(t, cluster.Advance(ctx, time.Minute))
	wantEqual(t, status().Text("lastState", "terminated", "reason"), "OOMKilled")
	wantEqual(t, status().Field("ready"), any(false))
	wantError(t, cluster.Containers("web").Named("db").Crash(ctx), "db")

	check(t, cluster.AddPodRule(ctx, PodRule{Container: "app", Settings: map[string]string{"run-for": "forever"}}))
	runPod(t, cluster, "task", Object{"restartPolicy": "Never"})
	check(t, cluster.Containers("task").Finish(ctx))
	wantEqual(t, get(cluster, "pod/task").Text("status", "phase"), "Succeeded")
}

func TestARuleScriptsUsage(t *testing.T) {
	t.Parallel()
	cluster := Start(t, WithNodes(1))
	check(t, cluster.AddPodRule(ctx, PodRule{Image: "nginx", Settings: map[string]string{"cpu": "250m", "exec-stdout": "a=b, c\n"}}))
	runPod(t, cluster, "web", Object{})
	must(WaitFor(ctx, cluster, "pod/web", func(pod Object) bool { return pod.Condition("Ready") == "True" }))
	response := must(newClient(RESTConfig[clientConfig](cluster)).open(ctx, "GET", "/apis/metrics.k8s.io/v1beta1/namespaces/default/pods/web", ""))
	defer response.Body.Close()
	wantEqual(t, response.StatusCode, 200)
	var metrics Object
	check(t, json.NewDecoder(response.Body).Decode(&metrics))
	wantEqual(t, metrics.Objects("containers")[0].Text("usage", "cpu"), "250m")
}

func TestWhyFollowsAPodOntoAnAddedNode(t *testing.T) {
	t.Parallel()
	cluster := Start(t, WithNodes(1))
	runPod(t, cluster, "picky", Object{"nodeSelector": Object{"disk": "ssd"}})
	wantEqual(t, must(cluster.Why(ctx, "picky")).Nodes[0].Refusals["node-affinity"] != "", true)

	check(t, cluster.AddNode(ctx, Node{
		Name:     "fast",
		Zone:     "zone-z",
		Labels:   map[string]string{"disk": "ssd"},
		Taints:   []string{"new:PreferNoSchedule"},
		Capacity: map[string]string{"cpu": "16"},
	}))
	why := must(cluster.Why(ctx, "picky"))
	wantEqual(t, why.Node, "fast")
	wantEqual(t, why.Nodes[0].Score > 0, true)
	wantEqual(t, get(cluster, "node/fast").Text("status", "capacity", "cpu"), "16")
	check(t, cluster.RemoveZone(ctx, "zone-z"))
	wantError(t, cluster.StopNode(ctx, "fast"), `no simulated node "fast"`)
}
