package coracle

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// These are named apart from Timer and Ticker, as those of k8s.io/utils/clock are.
type (
	foreignTimer interface {
		C() <-chan time.Time
		Stop() bool
		Reset(d time.Duration) bool
	}
	foreignTicker interface {
		C() <-chan time.Time
		Stop()
	}
	foreignClock interface {
		Now() time.Time
		Since(time.Time) time.Duration
		After(time.Duration) <-chan time.Time
		Sleep(time.Duration)
		Tick(time.Duration) <-chan time.Time
		NewTimer(time.Duration) foreignTimer
		NewTicker(time.Duration) foreignTicker
		AfterFunc(time.Duration, func()) foreignTimer
	}
)

func TestAnAdvanceFiresEachTimerAtItsOwnTime(t *testing.T) {
	t.Parallel()
	cluster := Start(t, WithAPIOnly())
	check(t, cluster.Advance(ctx, 24*time.Hour))
	var clock foreignClock = must(NewClock[foreignTimer, foreignTicker](ctx, cluster))
	began := clock.Now()
	wantEqual(t, time.Until(began) > 23*time.Hour, true)

	late := clock.NewTimer(2 * time.Hour)
	early := clock.NewTimer(5 * time.Hour)
	wantEqual(t, early.Reset(time.Hour), true)
	stopped := clock.NewTimer(time.Hour)
	wantEqual(t, stopped.Stop(), true)
	called := make(chan time.Time, 1)
	clock.AfterFunc(3*time.Hour, func() { called <- clock.Now() })
	tooLate := clock.NewTimer(5 * time.Hour)
	ticks := clock.Tick(time.Hour / 2)
	check(t, cluster.Advance(ctx, 4*time.Hour))

	hours := func(at time.Time) int { return int(at.Sub(began).Hours()) }
	wantEqual(t, fmt.Sprint(hours(<-early.C()), hours(<-late.C()), hours(<-called), hours(<-ticks), hours(clock.Now())), "1 2 3 1 4")
	wantEqual(t, len(stopped.C())+len(tooLate.C()), 0)
	wantEqual(t, late.Stop(), false)
}

func TestTimersAlsoFireInRealTimeAndAfterTheClusterHasStopped(t *testing.T) {
	t.Parallel()
	cluster := Start(t, WithAPIOnly())
	clock := must(NewClock[Timer, Ticker](ctx, cluster))
	wantError(t, errorOf(NewClock[Timer, *ticker](ctx, cluster)), "must be the interfaces")
	ticker := clock.NewTicker(time.Millisecond)
	wantEqual(t, (<-ticker.C()).Before(<-ticker.C()), true)
	ticker.Stop()

	unread := clock.NewTimer(0)
	wantEqual(t, unread.Reset(time.Hour), true)
	wantEqual(t, len(unread.C()), 0)

	check(t, cluster.Close())
	began := clock.Now()
	clock.Sleep(time.Millisecond)
	wantEqual(t, clock.Since(began) >= time.Millisecond, true)
	wantError(t, errorOf(NewClock[Timer, Ticker](ctx, cluster)), "closed")
}

func TestASleepingLoopRunsOnceForEachPeriod(t *testing.T) {
	t.Parallel()
	cluster := Start(t, WithAPIOnly())
	clock := must(NewClock[Timer, Ticker](ctx, cluster))
	var turns atomic.Int32
	stop := make(chan struct{})
	defer close(stop)
	next := clock.After(10 * time.Minute)
	go func() {
		for {
			select {
			case <-stop:
				return
			case <-next:
				turns.Add(1)
				next = clock.After(10 * time.Minute)
			}
		}
	}()
	check(t, cluster.Advance(ctx, 65*time.Minute))
	wantEqual(t, turns.Load(), 6)
}

func TestALoopsTimeoutDoesNotHideTheShorterTimerThatFollowsIt(t *testing.T) {
	t.Parallel()
	cluster := Start(t, WithAPIOnly())
	clock := must(NewClock[Timer, Ticker](ctx, cluster))
	operator := clientOf(cluster.KubeconfigAs(ctx, "operator"))
	var turns atomic.Int32
	started, stop := make(chan struct{}), make(chan struct{})
	defer close(stop)
	go func() {
		for {
			timeout := clock.After(24 * time.Hour)
			operator.createConfigMap(fmt.Sprint("turn-", turns.Load()))
			next := clock.After(10 * time.Minute)
			if turns.Load() == 0 {
				close(started)
			}
			select {
			case <-stop:
				return
			case <-timeout:
			case <-next:
				turns.Add(1)
			}
		}
	}()
	<-started
	check(t, cluster.Advance(ctx, 65*time.Minute))
	wantEqual(t, turns.Load(), 6)
}

func TestAnAdvanceSkipsAQueuesDelays(t *testing.T) {
	t.Parallel()
	cluster := Start(t, WithAPIOnly())
	clock := must(NewClock[Timer, Ticker](ctx, cluster))
	queue := NewQueue[string](clock, &baseQueue{}, hourlyLimiter{})
	operator := clientOf(cluster.KubeconfigAs(ctx, "operator"))
	began := clock.Now()
	worked := make(chan []string)
	go func() {
		var log []string
		for {
			item, shutdown := queue.Get()
			if shutdown {
				worked <- log
				return
			}
			if item == "failed" {
				// This work makes no request, and outlasts the quiet period that is enough for a plain timer.
				time.Sleep(400 * time.Millisecond)
			}
			log = append(log, fmt.Sprint(item, " ", int(clock.Since(began).Hours())))
			operator.createConfigMap(item)
			if item == "periodic" {
				queue.AddAfter(item, 2*time.Hour)
			}
			queue.Done(item)
		}
	}()
	queue.AddAfter("periodic", 2*time.Hour)
	queue.AddRateLimited("failed")
	for _, hours := range []time.Duration{5, 3, 5} {
		queue.AddAfter("earliest", hours*time.Hour)
	}
	check(t, cluster.Advance(ctx, 7*time.Hour))
	queue.ShutDownWithDrain()
	wantEqual(t, fmt.Sprint(<-worked), "[failed 1 periodic 2 earliest 3 periodic 4 periodic 6]")
	wantEqual(t, clock.timers.status().NextMicros, nil)
}

type hourlyLimiter struct{}

func (hourlyLimiter) When(string) time.Duration { return time.Hour }
func (hourlyLimiter) Forget(string)             {}
func (hourlyLimiter) NumRequeues(string) int    { return 0 }

// A baseQueue stands for client-go's. It never blocks, because a Queue calls Get only when it need not.
type baseQueue struct {
	mu           sync.Mutex
	items        []string
	shuttingDown atomic.Bool
}

func (*baseQueue) Done(string)          {}
func (q *baseQueue) ShutDown()          { q.shuttingDown.Store(true) }
func (q *baseQueue) ShutDownWithDrain() { q.ShutDown() }
func (q *baseQueue) ShuttingDown() bool { return q.shuttingDown.Load() }

func (q *baseQueue) Add(item string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !slices.Contains(q.items, item) {
		q.items = append(q.items, item)
	}
}

func (q *baseQueue) Len() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.items)
}

func (q *baseQueue) Get() (string, bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.items) == 0 {
		return "", true
	}
	item := q.items[0]
	q.items = q.items[1:]
	return item, false
}
