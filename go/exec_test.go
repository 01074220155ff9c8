package coracle

import (
	"context"
	"os"
	"strconv"
	"testing"
)

// runContainer exits with the code in the variable that its argument names.
func runContainer(_ context.Context, args []string) error {
	os.Exit(must(strconv.Atoi(os.Getenv(args[0]))))
	return nil
}

func TestTheTestBinaryRunsAsAContainer(t *testing.T) {
	t.Parallel()
	cluster := Start(t, WithNodes(1), WithExec("example.com/task", ControllerCommand()+" container"), WithFlags("--exec-host-network"))
	check(t, cluster.ApplyText(ctx, `
apiVersion: v1
kind: Pod
metadata: {name: task}
spec:
  restartPolicy: Never
  containers: [{name: app, image: "example.com/task:1", args: [CODE], env: [{name: CODE, value: "42"}]}]`))
	pod := must(WaitFor(ctx, cluster, "pod/task", func(pod Object) bool { return pod.Text("status", "phase") == "Failed" }))
	wantEqual(t, pod.Objects("status", "containerStatuses")[0].Int("state", "terminated", "exitCode"), 42)
}
