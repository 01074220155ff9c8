package coracle

import (
	"context"
	"encoding/json"
	"os"
	"testing"
)

const crashAfterFirstWrite = "crash:1:create:1:ConfigMap/default/first"

// runOperator creates two ConfigMaps once "input" exists, unless the one that its argument names exists already. If that
// is "first", a crash between the two writes loses "second" for good.
func runOperator(ctx context.Context, args []string) error {
	api := clientOf(os.Getenv("KUBECONFIG"), nil)
	watch, err := api.open(ctx, "GET", configMaps+"?watch=true&fieldSelector=metadata.name=input", "")
	if err != nil {
		return err
	}
	for events := json.NewDecoder(watch.Body); events.Decode(new(Object)) == nil; {
		if api.send("GET", configMaps+"/"+args[0], "") == 404 {
			api.createConfigMap("first")
			api.createConfigMap("second")
		}
	}
	return nil
}

func replay(t *testing.T, proof string) *Exploration {
	t.Parallel()
	return must(Explore(ctx, ExploreOptions{
		Controller: ControllerCommand() + " operator " + proof,
		Steps:      []string{writeTempFile(t, "step.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: input}}")},
		Replay:     crashAfterFirstWrite,
		Flags:      []string{"--patience=3s"},
	}))
}

func TestAReplayFailsWithTheBug(t *testing.T) {
	exploration := replay(t, "first")
	wantError(t, exploration.Err(), "has found a bug", "ConfigMap/default/second")
	finding := exploration.Findings[0]
	wantEqual(t, finding.Replay, crashAfterFirstWrite)
	wantEqual(t, finding.Differences[0].Object, "ConfigMap/default/second")
	wantEqual(t, len(finding.LastRequests) > 0, true)
}

func TestAReplayPassesWithTheFix(t *testing.T) {
	exploration := replay(t, "second")
	check(t, exploration.Err())
	wantEqual(t, exploration.Passed[0].Replay, crashAfterFirstWrite)
	wantEqual(t, exploration.Runs > 1, true)
}

func TestAnExplorationThatChecksNothingIsAnError(t *testing.T) {
	t.Parallel()
	unreached := must(readReport([]byte(`{"trials": [{"result": "not-reached", "reason": "no such write"}]}`), "the report"))
	wantError(t, unreached.Err(), "checked nothing", "the report")
	wantEqual(t, unreached.NotReached[0].Reason, "no such write")

	steps := []string{"testdata/web.yaml"}
	wantError(t, errorOf(Explore(ctx, ExploreOptions{Controller: "echo $((6 * 7)) errors; exit 3", Steps: steps})), "42 errors")
	wantError(t, errorOf(Explore(ctx, ExploreOptions{Controller: "true", Steps: []string{"-absent.yaml"}})), "-absent.yaml")
	wantError(t, errorOf(Explore(ctx, ExploreOptions{Controller: "true", Steps: steps, ServiceAccount: "default/absent"})), "absent")
	wantError(t, errorOf(Explore(ctx, ExploreOptions{Exec: map[string]string{"example.com/unused": "true"}, Steps: steps})), "no workload of -f runs an image of --exec")
	wantError(t, errorOf(Explore(ctx, ExploreOptions{Controller: "true", Steps: steps, Flags: []string{"--keep"}})), "Ctrl-C")
}
