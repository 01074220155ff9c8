package coracle

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// ExploreOptions says what [Explore] runs. It needs Steps, and a Controller or Exec.
type ExploreOptions struct {
	// Controller is a shell command, which gets KUBECONFIG. Use [ControllerCommand] for a controller in the test binary.
	// Without it, the controller is the pod of Manifests whose image is in Exec.
	Controller string
	// Exec has a command of the host for each of these images, as for [WithExec].
	Exec map[string]string
	// ServiceAccount runs the controller as "NAMESPACE/NAME", with the roles that Manifests bind to that account.
	ServiceAccount string
	// Manifests are files or folders that are applied before the controller starts.
	Manifests []string
	// Steps are files to apply, folders of such files, or actions such as "delete:KIND/NAME" and "advance:1h".
	Steps []string
	// Replay is the Replay of a [Finding]. Only that trial is then run.
	Replay string
	// Flags are any flags of "coracle explore" but --report and --keep, such as "--patience=5s".
	Flags []string
}

// An Exploration is what [Explore] has found. It prints as the program's report.
type Exploration struct {
	// Findings has one entry for each bug.
	Findings []Finding
	// Runs is how many times a cluster and the controller were started.
	Runs int
	// Passed has the trials that ended as an undisturbed run does.
	Passed []Trial
	// NotReached has the trials without a result, for example because the budget ran out.
	NotReached []Trial
	// Notes has what else the explorer noticed.
	Notes []string

	printedReport string
}

// A Finding is one bug: a disturbance after which the cluster differs from an undisturbed run.
type Finding struct {
	// Title is the main difference, in a few words.
	Title string
	// Pattern is the kind of disturbance, named as for --only: "crash", "failed-write" and so on.
	Pattern string
	// Disturbance is what the explorer did, as a sentence.
	Disturbance string
	// Step is the step after which the cluster differed.
	Step        string
	Differences []Difference
	// RestartHeals is whether a restart of the controller removes the differences. It is nil if that was not tried.
	RestartHeals *bool `json:"restart_heals"`
	// LastRequests has the controller's last requests, oldest first.
	LastRequests []string `json:"last_requests"`
	// Log is the end of the controller's output.
	Log []string
	// Replay is the string for [ExploreOptions] that runs this finding's trial alone.
	Replay string
	// Command is the shell command that does the same.
	Command string
}

// A Difference is one object or field that differs from an undisturbed run.
type Difference struct {
	// Object is empty if the difference is that the controller ended.
	Object string
	// Field is empty if the difference is about the whole object.
	Field string
	// Expected is what an undisturbed run has, or nil if it has no such field.
	Expected *string
	// Actual is what the disturbed run has, or nil if it has no such field.
	Actual *string
}

// A Trial is one run of the steps with one disturbance.
type Trial struct {
	Replay      string
	Pattern     string
	Disturbance string
	// Reason is why the trial was not reached.
	Reason string
}

// Explore looks for bugs in a controller. It runs the steps many times, each time on a new cluster and with one
// disturbance, and reports each run that ends differently. It stops, with its clusters and controllers, when ctx ends.
//
// Findings are not an error: check them with [Exploration.Err]. An error means that nothing could be explored, for
// example because a step cannot be read or the controller exits.
func Explore(ctx context.Context, options ExploreOptions) (*Exploration, error) {
	if (options.Controller == "" && len(options.Exec) == 0) || len(options.Steps) == 0 {
		return nil, errors.New("an exploration needs Steps, and a Controller or Exec")
	}
	if slices.Contains(options.Flags, "--keep") {
		return nil, errors.New("--keep waits for Ctrl-C, so a test cannot use it: run the finding's Command")
	}
	program, err := findProgram(ctx)
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "coracle-report-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)

	reportPath := filepath.Join(dir, "report.json")
	args := arguments{"explore", "--report=" + reportPath}
	setUnlessZero(&args, "controller", options.Controller)
	args.setEach("exec", pairs(options.Exec))
	setUnlessZero(&args, "service-account", options.ServiceAccount)
	args.setEach("manifests", options.Manifests)
	setUnlessZero(&args, "replay", options.Replay)
	command := program.command(ctx, append(args, options.Flags...).with(options.Steps...)...)
	printed, _, runErr := runWatched(ctx, command)
	report, readErr := os.ReadFile(reportPath)
	// The status is 1 if there are findings.
	hasFindings := ctx.Err() == nil && command.ProcessState.ExitCode() == 1 && readErr == nil
	if runErr != nil && !hasFindings {
		return nil, runErr
	}
	if readErr != nil {
		return nil, readErr
	}
	return readReport(report, strings.TrimSpace(string(printed)))
}

func readReport(report []byte, printed string) (*Exploration, error) {
	var parsed struct {
		Findings []Finding
		Runs     int
		Notes    []string
		Trials   []struct {
			Trial
			Result string
		}
	}
	if err := json.Unmarshal(report, &parsed); err != nil {
		return nil, fmt.Errorf("cannot read the explorer's report: %w", err)
	}
	exploration := &Exploration{Findings: parsed.Findings, Runs: parsed.Runs, Notes: parsed.Notes, printedReport: printed}
	for _, trial := range parsed.Trials {
		switch trial.Result {
		case "passed":
			exploration.Passed = append(exploration.Passed, trial.Trial)
		case "not-reached":
			exploration.NotReached = append(exploration.NotReached, trial.Trial)
		}
	}
	return exploration, nil
}

// Err returns an error with the report if there is a finding.
//
// It also does if no trial has passed, because the test has then checked nothing. That happens to a replay whose trial
// is not reached, such as one that waits for a write that the controller does not make.
func (e *Exploration) Err() error {
	switch {
	case len(e.Findings) > 0:
		return fmt.Errorf("the explorer has found a bug:\n\n%s", e)
	case len(e.Passed) == 0:
		return fmt.Errorf("the explorer reached no trial, so this test has checked nothing:\n\n%s", e)
	}
	return nil
}

// String returns the report that the program printed.
func (e *Exploration) String() string {
	return e.printedReport
}
