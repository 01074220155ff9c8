package coracle

import (
	"context"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"
)

func TestFaultsHitTheChosenRequestsAndShowInTheJournal(t *testing.T) {
	t.Parallel()
	cluster := Start(t, WithAPIOnly())
	operator := clientOf(cluster.KubeconfigAs(ctx, "operator"))
	check(t, cluster.Inject(ctx, Fault{Effect: LostReply, Client: "operator", Verbs: []string{"create", "patch"}, Kind: "ConfigMap", Nth: 2, Times: 2}))
	check(t, cluster.Inject(ctx, Fault{Effect: Throttle, Duration: 1500 * time.Microsecond, Name: "busy", Probability: 1, Seed: 7}))
	check(t, cluster.Inject(ctx, Fault{Effect: ServerError, Name: "absent", Always: true, AllowUnmatched: true}))
	check(t, cluster.Advance(ctx, 24*time.Hour))

	var codes []int
	for _, name := range []string{"a", "b", "c", "d", "busy"} {
		codes = append(codes, operator.createConfigMap(name))
	}
	wantEqual(t, fmt.Sprint(codes), "[201 504 504 201 429]")
	wantEqual(t, get(cluster, "configmap/b").Text("metadata", "name"), "b")
	first := must(cluster.Faults(ctx))[0]
	wantEqual(t, first, FaultStatus{Description: first.Description, Matched: 3, Injected: 2, Exhausted: true})

	lost := must(cluster.Journal(ctx, "operator"))[1]
	wantEqual(t, lost, JournalEntry{
		Time: lost.Time, User: "operator", Program: "Go-http-client", Verb: "create", Resource: "configmaps",
		Namespace: "default", Name: "b", Code: 504, Message: lost.Message, Fault: LostReply,
	})
	wantEqual(t, lost.Message != "" && time.Until(lost.Time) > 23*time.Hour, true)
	wantEqual(t, strings.Contains(must(cluster.RecentErrors(ctx, "operator")), "504"), true)
	wantError(t, errorOf(cluster.Journal(ctx, "operatr")), "operatr")
	check(t, cluster.ClearFaults(ctx))
	wantEqual(t, operator.createConfigMap("busy"), 201)
}

func TestAMalformedFaultIsRefused(t *testing.T) {
	t.Parallel()
	cluster := Start(t, WithAPIOnly())
	for phrase, fault := range map[string]Fault{
		"is not the Effect": {Effect: "clear"},
		"needs a Duration":  {Effect: Delay},
		"takes no Duration": {Effect: Conflict, Duration: time.Second},
		"--nth":             {Effect: Conflict, Nth: -1},
		"Gadget":            {Effect: Conflict, Kind: "Gadget"},
	} {
		wantError(t, cluster.Inject(ctx, fault), phrase)
	}
	wantEqual(t, len(must(cluster.Faults(ctx))), 0)
}

func TestChaosLogsItsSeed(t *testing.T) {
	t.Parallel()
	test := &fakeTest{}
	cluster := Start(test, WithAPIOnly())
	defer test.cleanup()
	seed := must(cluster.Chaos(ctx))
	check(t, cluster.ChaosWithSeed(ctx, math.MaxUint64))
	wantEqual(t, must(cluster.Faults(ctx))[0].Chaos, true)
	wantEqual(t, fmt.Sprint(test.log), fmt.Sprintf("[coracle: chaos with seed %d coracle: chaos with seed %d]", seed, uint64(math.MaxUint64)))
}

func TestWaitForWatchNeedsEveryKind(t *testing.T) {
	t.Parallel()
	cluster := Start(t, WithAPIOnly())
	operator := clientOf(cluster.KubeconfigAs(ctx, "operator"))
	defer must(operator.open(ctx, "GET", configMaps+"?watch=true", "")).Body.Close()
	check(t, cluster.WaitForWatch(ctx, "operator", "ConfigMap"))
	check(t, cluster.WaitForWatch(ctx, ""))
	short, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
	defer cancel()
	wantError(t, cluster.WaitForWatch(short, "operator", "ConfigMap", "Secret"), "operator")
}
