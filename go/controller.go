package coracle

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
)

// controllerFlag is the first argument of a test binary that runs as a controller. A binary that does not call
// ControllerMain refuses it as an unknown flag, and so cannot start its tests again.
const controllerFlag = "-coracle.ControllerMain"

// ControllerMain lets a test binary run as the controller under test, so that there is no other program to build. Call
// it first in TestMain. In an ordinary run of the tests it returns at once.
//
// In a process that [ControllerCommand] has started, it calls run and then exits. run finds its cluster as a real
// controller does, for example with ctrl.GetConfig. Its context ends on SIGTERM or SIGINT. Any further arguments of the
// command are in os.Args.
func ControllerMain(run func(ctx context.Context) error) {
	if len(os.Args) < 2 || os.Args[1] != controllerFlag {
		return
	}
	os.Args = append(os.Args[:1], os.Args[2:]...)
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// ControllerCommand returns the shell command that starts this test binary as the controller of [ControllerMain].
func ControllerCommand() string {
	path, err := os.Executable()
	if err != nil {
		path = os.Args[0]
	}
	return "'" + strings.ReplaceAll(path, "'", `'\''`) + "' " + controllerFlag
}
