package coracle

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"time"
)

// The timeouts for a context that has no deadline.
const (
	waitTimeout   = 30 * time.Second
	settleTimeout = 10 * time.Second
)

// reportTimeout is how long a command may take, after its own timeout, to say what it was waiting for.
const reportTimeout = 30 * time.Second

// WaitFor waits until what [Get] would read exists and meets the condition, and returns it. A nil condition waits only
// for it to exist.
//
// It watches the objects, and calls the condition with the newest state after each change. So it may miss a state that
// passes quickly. It does not call the condition for a selector that has never matched, because an empty list would meet
// a condition such as "all are ready".
func WaitFor[T any](ctx context.Context, cluster *Cluster, reference string, condition func(T) bool) (T, error) {
	var result T
	err := withReportedTimeout(ctx, waitTimeout, func(ctx context.Context, timeout string) error {
		return cluster.watch(ctx, reference, timeout, func(state []byte) (bool, error) {
			decoded, err := decodeState[T](reference, state)
			if err != nil || (condition != nil && !condition(decoded)) {
				return false, err
			}
			result = decoded
			return true, nil
		})
	})
	return result, err
}

// watch calls isDone with each state of the objects, until it returns true or an error.
func (c *Cluster) watch(ctx context.Context, reference, timeout string, isDone func([]byte) (bool, error)) (err error) {
	ctx, cancel := c.untilClosed(ctx)
	defer cancel()
	command := c.command(ctx, "object", "watch", "--", reference, timeout)
	var stderr bytes.Buffer
	command.Stderr = &stderr
	stdout, err := command.StdoutPipe()
	if err != nil {
		return err
	}
	wait, err := startWatched(command)
	if err != nil {
		return failure(ctx, "", err)
	}
	hasExited := false
	// This also runs if the condition panics or calls t.Fatal.
	defer func() {
		if !hasExited {
			_ = command.Process.Kill()
			_ = wait()
		}
	}()
	for states := json.NewDecoder(stdout); ; {
		var state json.RawMessage
		if states.Decode(&state) != nil {
			hasExited = true
			exit := wait()
			return failure(ctx, stderr.String(), exit)
		}
		if done, err := isDone(state); done || err != nil {
			return err
		}
	}
}

// WaitForDeletion waits until no object matches the reference. It fails if none has ever matched, which is probably a
// typo.
func (c *Cluster) WaitForDeletion(ctx context.Context, reference string) error {
	return withReportedTimeout(ctx, waitTimeout, func(ctx context.Context, timeout string) error {
		return c.run(ctx, "object", "wait-for-deletion", "--", reference, timeout)
	})
}

// WaitForWatch waits until a client has an open watch on each of these kinds, or on any kind if none is given. Call it
// after you start a controller: until it watches, the cluster is quiet and [Cluster.Settle] returns at once.
//
// client is a user name, the program in a user agent, or empty for any client.
func (c *Cluster) WaitForWatch(ctx context.Context, client string, kinds ...string) error {
	return withReportedTimeout(ctx, waitTimeout, func(ctx context.Context, timeout string) error {
		args := arguments{"wait-for-watch", "--timeout=" + timeout}
		return c.run(ctx, append(args.with(client), kinds...)...)
	})
}

// Settle waits until the built-in components have nothing to do and no client has written for 250 ms. Writes of Leases
// and of nodes' status do not count.
//
// It fails at ctx's deadline, or after ten seconds if there is none. The error says which client keeps writing.
func (c *Cluster) Settle(ctx context.Context) error {
	return c.settle(ctx, settleTimeout)
}

// SettleFor is like [Cluster.Settle], with your own quiet period in real time.
func (c *Cluster) SettleFor(ctx context.Context, quiet time.Duration) error {
	return c.settle(ctx, quiet+settleTimeout, "--quiet="+quiet.String())
}

func (c *Cluster) settle(ctx context.Context, fallback time.Duration, flags ...string) error {
	return withReportedTimeout(ctx, fallback, func(ctx context.Context, timeout string) error {
		return c.run(ctx, append([]string{"settle", "--timeout=" + timeout}, flags...)...)
	})
}

// withReportedTimeout calls wait with the time that is left until ctx's deadline, or with the fallback.
//
// The command must time out by itself, because only then does it explain what it found. So the context that wait gets
// outlasts the deadline, although it still ends when ctx is cancelled.
func withReportedTimeout(ctx context.Context, fallback time.Duration, wait func(context.Context, string) error) error {
	if errors.Is(ctx.Err(), context.Canceled) {
		return context.Cause(ctx)
	}
	deadline, ok := ctx.Deadline()
	if !ok {
		deadline = time.Now().Add(fallback)
	}
	timeout := max(time.Until(deadline), 0).Truncate(10*time.Millisecond) + 10*time.Millisecond
	extended, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	defer cancel(nil)
	defer context.AfterFunc(ctx, func() {
		if errors.Is(ctx.Err(), context.Canceled) {
			cancel(context.Cause(ctx))
		}
	})()
	defer time.AfterFunc(timeout+reportTimeout, func() { cancel(context.DeadlineExceeded) }).Stop()
	err := wait(extended, timeout.String())
	if err != nil && !time.Now().Before(deadline) {
		return timeoutError{err}
	}
	return err
}

// A timeoutError has a command's report as its text, and is a [context.DeadlineExceeded] for [errors.Is].
type timeoutError struct{ error }

func (timeoutError) Unwrap() error {
	return context.DeadlineExceeded
}
