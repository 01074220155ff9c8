package coracle

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
)

// A follower is a running "coracle clock follow". That command prints each change of the cluster's clock, and reads
// where an advance must pause. It exits when its standard input closes, so it cannot outlive the test.
type follower struct {
	timers *timers
	// err may be read once exited is closed.
	exited chan struct{}
	err    error
}

// followClock returns the timers that all clocks of this cluster share.
func (c *Cluster) followClock(ctx context.Context) (*timers, error) {
	c.followerMu.Lock()
	defer c.followerMu.Unlock()
	if c.lifetime.Err() != nil {
		return nil, errClosed
	}
	if c.follower == nil {
		started, err := c.startFollower(ctx)
		if err != nil {
			return nil, fmt.Errorf("cannot follow the cluster's clock: %w", err)
		}
		c.follower = started
	}
	return c.follower.timers, nil
}

// startFollower returns once the timers have the cluster's time.
func (c *Cluster) startFollower(ctx context.Context) (*follower, error) {
	lifetime, cancel := c.untilClosed(context.Background())
	defer context.AfterFunc(ctx, cancel)()
	command := c.command(lifetime, "clock", "follow")
	var stderr bytes.Buffer
	command.Stderr = &stderr
	var stdout io.Reader
	stdin, err := command.StdinPipe()
	if err == nil {
		stdout, err = command.StdoutPipe()
	}
	if err == nil {
		err = command.Start()
	}
	if err != nil {
		cancel()
		return nil, err
	}

	f := &follower{timers: newTimers(), exited: make(chan struct{})}
	updates := json.NewDecoder(stdout)
	hasTime := f.readUpdate(updates)
	go f.writeStatuses(stdin)
	go func() {
		defer close(f.exited)
		defer cancel()
		for f.readUpdate(updates) {
		}
		exit := command.Wait()
		f.err = failure(lifetime, stderr.String(), exit)
	}()
	if !hasTime {
		<-f.exited
		return nil, f.err
	}
	return f, nil
}

func (f *follower) readUpdate(updates *json.Decoder) bool {
	var update clockUpdate
	if updates.Decode(&update) != nil {
		return false
	}
	f.timers.update(update)
	return true
}

// writeStatuses sends each new status, until the command exits.
func (f *follower) writeStatuses(stdin io.Writer) {
	var sent []byte
	for {
		select {
		case <-f.exited:
			return
		case <-f.timers.changed:
		}
		// Encoding a status cannot fail. Writing fails only if the command has exited, which its reader reports.
		if line, _ := json.Marshal(f.timers.status()); !bytes.Equal(line, sent) {
			_, _ = fmt.Fprintf(stdin, "%s\n", line)
			sent = line
		}
	}
}

// followerError returns why this cluster's clocks no longer follow it, or nil if they do.
func (c *Cluster) followerError() error {
	c.followerMu.Lock()
	defer c.followerMu.Unlock()
	if c.follower == nil {
		return nil
	}
	select {
	case <-c.follower.exited:
		return fmt.Errorf("the Clock no longer follows the cluster's: %w", c.follower.err)
	default:
		return nil
	}
}

// stopFollowingClock waits for the command, which the end of the cluster's lifetime has stopped.
func (c *Cluster) stopFollowingClock() {
	c.followerMu.Lock()
	defer c.followerMu.Unlock()
	if c.follower != nil {
		<-c.follower.exited
	}
}
