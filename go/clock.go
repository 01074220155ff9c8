package coracle

import (
	"context"
	"fmt"
	"reflect"
	"runtime"
	"time"
)

// Now returns the cluster's time. That is the system's time, plus all that [Cluster.Advance] has skipped.
func (c *Cluster) Now(ctx context.Context) (time.Time, error) {
	var clock struct{ Time time.Time }
	err := c.runJSON(ctx, &clock, "clock", "--json")
	return clock.Time, err
}

// Advance moves the cluster's clock forward. It pauses at each timer of the built-in components, of a [Clock] and of a
// [Queue], until the work that the timer has started is done. Healthy nodes stay healthy.
//
// A controller that uses the system's clock is not waited for. Use [Cluster.Settle] for that.
func (c *Cluster) Advance(ctx context.Context, by time.Duration) error {
	if by < 0 {
		return fmt.Errorf("cannot advance by %v: the clock never goes back", by)
	}
	if err := c.run(ctx, "clock", "advance", by.String()); err != nil {
		return err
	}
	return c.followerError()
}

// A Timer has the methods of clock.Timer in k8s.io/utils/clock. As with a [time.Timer] since Go 1.23, its channel has no
// stale value after Stop or Reset.
type Timer interface {
	C() <-chan time.Time
	Stop() bool
	Reset(d time.Duration) bool
}

// A Ticker has the methods of clock.Ticker in k8s.io/utils/clock.
type Ticker interface {
	C() <-chan time.Time
	Stop()
}

// A Clock follows the cluster's clock. Give it to the controller under test, and [Cluster.Advance] fires that
// controller's timers too. Between advances it runs in real time. It is safe for concurrent use.
//
// A Clock[clock.Timer, clock.Ticker] implements every interface of k8s.io/utils/clock. The type parameters are needed
// because those interfaces return that package's own types, which this package does not import.
//
// An advance pauses at each timer. It cannot see when the woken goroutine is done, so it goes on once no client has made
// a request for 250 ms, or at once when a loop calls Sleep again or comes back to the same call of After. A [Queue] needs
// no such wait.
//
// An advance does not pause for tickers. A ticker fires once at each pause and at the end, however many ticks it missed.
type Clock[T Timer, K Ticker] struct {
	timers *timers
}

// NewClock returns a clock that follows the cluster's until the cluster is closed, and then goes on in real time.
//
//	clk, err := coracle.NewClock[clock.Timer, clock.Ticker](ctx, cluster)
//
// Without k8s.io/utils, use this package's [Timer] and [Ticker] as the type arguments. ctx limits only the start.
func NewClock[T Timer, K Ticker](ctx context.Context, cluster *Cluster) (*Clock[T, K], error) {
	_, isTimer := any(&timer{}).(T)
	_, isTicker := any(ticker{}).(K)
	if !isTimer || !isTicker {
		return nil, fmt.Errorf("the type arguments must be the interfaces clock.Timer and clock.Ticker, but they are %s and %s",
			reflect.TypeOf((*T)(nil)).Elem(), reflect.TypeOf((*K)(nil)).Elem())
	}
	timers, err := cluster.followClock(ctx)
	if err != nil {
		return nil, err
	}
	return &Clock[T, K]{timers}, nil
}

// Now returns the cluster's time, without a request.
func (c *Clock[T, K]) Now() time.Time {
	return c.timers.now()
}

// Since returns the cluster time that has passed since t.
func (c *Clock[T, K]) Since(t time.Time) time.Duration {
	return c.Now().Sub(t)
}

// After is like [time.After].
func (c *Clock[T, K]) After(d time.Duration) <-chan time.Time {
	site, _, _, _ := runtime.Caller(1)
	return c.timers.start(&timer{kind: sleepTimer, site: site}, d).C()
}

// Sleep is like [time.Sleep].
func (c *Clock[T, K]) Sleep(d time.Duration) {
	// No work can follow this call before its timer fires, so all calls count as one site.
	<-c.timers.start(&timer{kind: sleepTimer}, d).C()
}

// NewTimer is like [time.NewTimer].
func (c *Clock[T, K]) NewTimer(d time.Duration) T {
	return any(c.timers.start(&timer{kind: plainTimer}, d)).(T)
}

// AfterFunc is like [time.AfterFunc].
func (c *Clock[T, K]) AfterFunc(d time.Duration, f func()) T {
	return any(c.timers.start(&timer{kind: plainTimer, call: f}, d)).(T)
}

// NewTicker is like [time.NewTicker].
func (c *Clock[T, K]) NewTicker(d time.Duration) K {
	if d <= 0 {
		panic("coracle: non-positive interval for NewTicker")
	}
	return any(ticker{c.timers.start(&timer{kind: tickerTimer, period: d}, d)}).(K)
}

// Tick is like [time.Tick].
func (c *Clock[T, K]) Tick(d time.Duration) <-chan time.Time {
	if d <= 0 {
		return nil
	}
	return c.NewTicker(d).C()
}
