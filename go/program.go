package coracle

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"
)

// Version is the version of this package. The coracle program must have the same one.
const Version = "0.1.0"

// stopTimeout is how long a program may take to stop before it is killed.
const stopTimeout = 30 * time.Second

// checkedPrograms is the set of paths whose version was right, so that each is asked only once.
var checkedPrograms sync.Map

// A program is the absolute path of a coracle program.
type program string

// findProgram returns the program that CORACLE_BIN names, or else the one on PATH.
func findProgram(ctx context.Context) (program, error) {
	path, err := locateProgram()
	if err == nil {
		// A test may change its working directory later.
		path, err = filepath.Abs(path)
	}
	if err != nil {
		return "", err
	}
	if _, checked := checkedPrograms.Load(path); !checked {
		if err := program(path).checkVersion(ctx); err != nil {
			return "", err
		}
		checkedPrograms.Store(path, true)
	}
	return program(path), nil
}

func locateProgram() (string, error) {
	path := os.Getenv("CORACLE_BIN")
	if path == "" {
		found, err := exec.LookPath("coracle")
		if err != nil {
			return "", fmt.Errorf("install coracle %s on PATH, or set CORACLE_BIN to it: %w", Version, err)
		}
		return found, nil
	}
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		path = filepath.Join(path, "coracle")
	}
	if _, err := os.Stat(path); err != nil {
		advice := ""
		if !filepath.IsAbs(path) {
			advice = " (give an absolute path, because go test runs in each package's folder)"
		}
		return "", fmt.Errorf("CORACLE_BIN names no coracle program%s: %w", advice, err)
	}
	return path, nil
}

func (p program) checkVersion(ctx context.Context) error {
	output, err := p.command(ctx, "--version").Output()
	if err != nil {
		return fmt.Errorf("cannot ask %s for its version: %w", p, err)
	}
	if found := strings.TrimSpace(string(output)); found != "coracle "+Version {
		return fmt.Errorf("%s is %q, but this Go module needs coracle %s: install that version, or set CORACLE_BIN to it",
			p, found, Version)
	}
	return nil
}

// command prepares a run of the program. When ctx ends it gets SIGTERM, which lets it remove its temporary folders.
func (p program) command(ctx context.Context, args ...string) *exec.Cmd {
	command := exec.CommandContext(ctx, string(p), args...)
	command.Cancel = func() error { return command.Process.Signal(syscall.SIGTERM) }
	command.WaitDelay = stopTimeout
	return command
}

// startWatched starts a command that must not outlive this process, and returns a function that waits for it.
//
// A test that is killed or times out runs no cleanup. So a shell waits on a pipe that only this process holds, and ends
// the command if the pipe closes without a line. Unlike a parent-death signal, that also works on macOS.
func startWatched(command *exec.Cmd) (wait func() error, err error) {
	if err := command.Start(); err != nil {
		return nil, err
	}
	watchdog := exec.Command("/bin/sh", "-c", `read -r _ || kill "$0"`, fmt.Sprint(command.Process.Pid))
	pipe, err := watchdog.StdinPipe()
	if err == nil {
		err = watchdog.Start()
	}
	if err != nil {
		_ = command.Process.Kill()
		_ = command.Wait()
		return nil, err
	}
	return func() error {
		err := command.Wait()
		// These fail only if the watchdog has ended already.
		_, _ = pipe.Write([]byte("\n"))
		_ = watchdog.Wait()
		return err
	}, nil
}

// runWatched runs a command to its end. Its error is the one that the program printed.
func runWatched(ctx context.Context, command *exec.Cmd) (stdout []byte, stderr string, err error) {
	var output, log bytes.Buffer
	command.Stdout = &output
	command.Stderr = &log
	wait, err := startWatched(command)
	if err == nil {
		err = wait()
	}
	if err != nil {
		err = failure(ctx, log.String(), err)
	}
	return output.Bytes(), log.String(), err
}

// failure returns the error that a program printed, or the reason why ctx has ended it.
func failure(ctx context.Context, stderr string, exit error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	// Log lines may come before the error, and a usage text after it.
	_, message, found := strings.Cut("\n"+stderr, "\nerror: ")
	if !found {
		return errors.New(strings.TrimSpace(fmt.Sprintf("the coracle program has ended: %v\n%s", exit, stderr)))
	}
	message, _, _ = strings.Cut(message, "\n\nUsage:")
	message, _, _ = strings.Cut(message, "\n\nFor more information")
	// The program indents every line of an error but the first.
	return errors.New(strings.TrimSpace(strings.ReplaceAll(message, "\n  ", "\n")))
}
