package coracle

import (
	"sync"
	"time"
)

// A BaseQueue has the methods of client-go's workqueue.TypedInterface.
type BaseQueue[Item comparable] interface {
	Add(item Item)
	Len() int
	Get() (item Item, shutdown bool)
	Done(item Item)
	ShutDown()
	ShutDownWithDrain()
	ShuttingDown() bool
}

// A RateLimiter has the methods of client-go's workqueue.TypedRateLimiter.
type RateLimiter[Item comparable] interface {
	When(item Item) time.Duration
	Forget(item Item)
	NumRequeues(item Item) int
}

// A Queue is a work queue whose delays are in the cluster's time, so that [Cluster.Advance] skips a RequeueAfter or the
// back-off after an error. It implements client-go's workqueue.TypedRateLimitingInterface.
//
// An advance pauses at each delayed item, and goes on as soon as the workers are done. So an advance by an hour gives
// six reconciles of an object that asks for one every ten minutes. It waits for at most ten seconds of real time for
// the workers, and for half as long after each time that it gives up.
type Queue[Item comparable] struct {
	base    BaseQueue[Item]
	limiter RateLimiter[Item]
	timers  *timers

	// mu is held during each change of base, so that no item is ever in neither base nor processing.
	mu         sync.Mutex
	hasItem    sync.Cond
	processing map[Item]bool
	delayed    map[Item]delay
	isBusy     bool
}

type delay struct {
	timer *timer
	due   time.Time
}

// NewQueue adds delays on the clock, and a rate limiter, to a plain queue of client-go. Use it in controller-runtime's
// controller.Options:
//
//	NewQueue: func(_ string, limiter workqueue.TypedRateLimiter[ctrl.Request]) workqueue.TypedRateLimitingInterface[ctrl.Request] {
//		return coracle.NewQueue[ctrl.Request](clk, workqueue.NewTyped[ctrl.Request](), limiter)
//	},
//
// base must be new, and nothing else may use it.
func NewQueue[Item comparable, T Timer, K Ticker](clock *Clock[T, K], base BaseQueue[Item], limiter RateLimiter[Item]) *Queue[Item] {
	q := &Queue[Item]{
		base:       base,
		limiter:    limiter,
		timers:     clock.timers,
		processing: map[Item]bool{},
		delayed:    map[Item]delay{},
	}
	q.hasItem.L = &q.mu
	return q
}

// change runs f under the lock, and then tells the workers and the clock what work is left.
func (q *Queue[Item]) change(f func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	f()
	q.hasItem.Broadcast()
	// The workers of a queue that is shutting down may never take its last items.
	isBusy := len(q.processing) > 0 || (q.base.Len() > 0 && !q.base.ShuttingDown())
	switch {
	case isBusy && !q.isBusy:
		q.timers.addUnfinished(1)
	case !isBusy && q.isBusy:
		q.timers.addUnfinished(-1)
	}
	q.isBusy = isBusy
}

// Add marks an item as needing work.
func (q *Queue[Item]) Add(item Item) {
	q.change(func() { q.base.Add(item) })
}

// AddAfter adds an item once this much cluster time has passed. If the item is delayed already, the earlier time holds.
func (q *Queue[Item]) AddAfter(item Item, d time.Duration) {
	if d <= 0 {
		q.Add(item)
		return
	}
	q.change(func() {
		due := q.timers.now().Add(d)
		earlier, isDelayed := q.delayed[item]
		if q.base.ShuttingDown() || (isDelayed && !earlier.due.After(due)) {
			return
		}
		added := &timer{kind: queueTimer}
		added.call = func() {
			q.change(func() {
				if q.delayed[item].timer == added {
					delete(q.delayed, item)
					q.base.Add(item)
				}
			})
		}
		q.delayed[item] = delay{q.timers.start(added, d), due}
		if isDelayed {
			earlier.timer.Stop()
		}
	})
}

// AddRateLimited adds an item after the delay that the rate limiter gives it.
func (q *Queue[Item]) AddRateLimited(item Item) {
	q.AddAfter(item, q.limiter.When(item))
}

// Forget makes the rate limiter forget an item's failures.
func (q *Queue[Item]) Forget(item Item) {
	q.limiter.Forget(item)
}

// NumRequeues returns how many failures the rate limiter has counted for an item.
func (q *Queue[Item]) NumRequeues(item Item) int {
	return q.limiter.NumRequeues(item)
}

// Len returns how many items are ready. Delayed ones do not count.
func (q *Queue[Item]) Len() int {
	return q.base.Len()
}

// Get waits for an item. The caller must call [Queue.Done] with it, unless shutdown is true.
func (q *Queue[Item]) Get() (item Item, shutdown bool) {
	q.change(func() {
		for q.base.Len() == 0 && !q.base.ShuttingDown() {
			q.hasItem.Wait()
		}
		if item, shutdown = q.base.Get(); !shutdown {
			q.processing[item] = true
		}
	})
	return item, shutdown
}

// Done ends the work on an item. If it was added again meanwhile, it is ready again.
func (q *Queue[Item]) Done(item Item) {
	q.change(func() {
		delete(q.processing, item)
		q.base.Done(item)
	})
}

// ShutDown drops the delayed items and refuses new ones. Get reports it once the ready items are gone.
func (q *Queue[Item]) ShutDown() {
	q.change(func() {
		q.base.ShutDown()
		for item, delay := range q.delayed {
			delay.timer.Stop()
			delete(q.delayed, item)
		}
	})
}

// ShutDownWithDrain is like [Queue.ShutDown], and then waits until the workers are done with the items that they have.
func (q *Queue[Item]) ShutDownWithDrain() {
	q.ShutDown()
	q.base.ShutDownWithDrain()
}

// ShuttingDown returns whether the queue has been shut down.
func (q *Queue[Item]) ShuttingDown() bool {
	return q.base.ShuttingDown()
}
