package coracle

import (
	"container/heap"
	"sync"
	"time"
)

// A timerKind says how an advance learns that the work which a timer has started is done.
type timerKind int

const (
	// The work of a plainTimer has no visible end. client-go's delaying queue, for one, sets its next timer before the
	// reconcile has begun.
	plainTimer timerKind = iota
	// The work of a sleepTimer ends when the next one is set at the same call site.
	sleepTimer
	// A queueTimer adds an item to a Queue, which reports its own work.
	queueTimer
	// An advance does not wait for a tickerTimer.
	tickerTimer
)

// timers keeps a copy of the cluster's time, and fires timers as that time passes or jumps.
type timers struct {
	// changed has a value if status may have changed since it was last received.
	changed chan struct{}

	mu sync.Mutex
	// The cluster's time is the system's plus offset, but never less than latest.
	offset time.Duration
	latest time.Time
	// alarms has the timers at which an advance pauses.
	alarms  timerHeap
	tickers timerHeap
	// wakeUp fires the earliest timer when no advance does.
	wakeUp *time.Timer
	// sequence is that of the last update from the cluster.
	sequence uint64
	// woken counts the sleepTimers that have fired since the last jump and have not been answered, by their call site.
	woken map[uintptr]int
	// Since the last jump, a plainTimer has fired.
	hasUnseenWork bool
	// unfinished counts the Queues that have work, and the queueTimers that are adding an item.
	unfinished int
}

// A clockUpdate is a line from "coracle clock follow".
type clockUpdate struct {
	Sequence     uint64 `json:"sequence"`
	TimeMicros   int64  `json:"time_micros"`
	OffsetMicros int64  `json:"offset_micros"`
}

// A clockStatus is a line to "coracle clock follow".
type clockStatus struct {
	Seen       uint64 `json:"seen"`
	NextMicros *int64 `json:"next_micros"`
	Busy       bool   `json:"busy"`
	Working    bool   `json:"working"`
}

func newTimers() *timers {
	return &timers{changed: make(chan struct{}, 1), woken: map[uintptr]int{}}
}

func (s *timers) now() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.nowLocked()
}

func (s *timers) nowLocked() time.Time {
	// Round drops the monotonic reading, which does not jump with the cluster's clock.
	if now := time.Now().Round(0).Add(s.offset); now.After(s.latest) {
		s.latest = now
	}
	return s.latest
}

// change runs f under the lock, and then fires the timers that are due.
func (s *timers) change(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
	now := s.nowLocked()
	if s.wakeUp != nil {
		s.wakeUp.Stop()
	}
	var earliest *timer
	for _, pending := range []*timerHeap{&s.alarms, &s.tickers} {
		for len(*pending) > 0 && !(*pending)[0].due.After(now) {
			s.fire(heap.Pop(pending).(*timer), now)
		}
		if len(*pending) > 0 && (earliest == nil || (*pending)[0].due.Before(earliest.due)) {
			earliest = (*pending)[0]
		}
	}
	if earliest != nil {
		s.wakeUp = time.AfterFunc(earliest.due.Sub(now), func() { s.change(func() {}) })
	}
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

func (s *timers) fire(t *timer, now time.Time) {
	switch t.kind {
	case plainTimer:
		s.hasUnseenWork = true
	case sleepTimer:
		s.woken[t.site]++
	case queueTimer:
		s.unfinished++
	case tickerTimer:
		t.due = now.Add(t.period - now.Sub(t.due)%t.period)
		heap.Push(&s.tickers, t)
	}
	if t.call == nil {
		select {
		case t.channel <- now:
		default:
		}
		return
	}
	go func() {
		t.call()
		if t.kind == queueTimer {
			s.addUnfinished(-1)
		}
	}()
}

// answer notes that a sleepTimer is being set at site. If one from there has fired, its loop has come round. A timer from
// elsewhere shows nothing, because it may be a timeout for work that has yet to be done.
func (s *timers) answer(site uintptr) {
	if s.woken[site]--; s.woken[site] <= 0 {
		delete(s.woken, site)
	}
}

func (s *timers) addUnfinished(delta int) {
	s.change(func() { s.unfinished += delta })
}

// start sets a new timer.
func (s *timers) start(t *timer, d time.Duration) *timer {
	t.timers = s
	if t.call == nil {
		t.channel = make(chan time.Time, 1)
	}
	t.Reset(d)
	return t
}

func (s *timers) update(update clockUpdate) {
	s.change(func() {
		offset := time.Duration(update.OffsetMicros) * time.Microsecond
		if offset > s.offset {
			clear(s.woken)
			s.hasUnseenWork = false
		}
		s.offset = offset
		s.sequence = update.Sequence
		if at := time.UnixMicro(update.TimeMicros); at.After(s.latest) {
			s.latest = at
		}
	})
}

func (s *timers) status() clockStatus {
	s.mu.Lock()
	defer s.mu.Unlock()
	status := clockStatus{Seen: s.sequence, Busy: s.hasUnseenWork || len(s.woken) > 0, Working: s.unfinished > 0}
	if len(s.alarms) > 0 {
		// Rounded down, the advance would pause just before the timer is due.
		next := s.alarms[0].due.Add(time.Microsecond - 1).UnixMicro()
		status.NextMicros = &next
	}
	return status
}

// A timer sends on its channel, or else runs call, when it is due.
type timer struct {
	timers  *timers
	kind    timerKind
	period  time.Duration
	channel chan time.Time
	call    func()
	// site is the address of the call that set a sleepTimer.
	site uintptr

	// The lock of timers guards these fields.
	due       time.Time
	isPending bool
	index     int
}

func (t *timer) C() <-chan time.Time {
	return t.channel
}

func (t *timer) Stop() (wasActive bool) {
	t.timers.change(func() { wasActive = t.stopLocked() })
	return wasActive
}

func (t *timer) Reset(d time.Duration) (wasActive bool) {
	t.timers.change(func() {
		wasActive = t.stopLocked()
		t.due = t.timers.nowLocked().Add(d)
		heap.Push(t.heap(), t)
		if t.kind == sleepTimer {
			t.timers.answer(t.site)
		}
	})
	return wasActive
}

// stopLocked counts a timer whose value nobody has received as active. Code that drains the channel when Stop returns
// false would otherwise block.
func (t *timer) stopLocked() bool {
	wasActive := t.isPending
	if t.isPending {
		heap.Remove(t.heap(), t.index)
	}
	select {
	case <-t.channel:
		return true
	default:
		return wasActive
	}
}

func (t *timer) heap() *timerHeap {
	if t.kind == tickerTimer {
		return &t.timers.tickers
	}
	return &t.timers.alarms
}

// A ticker is a timer with the method set of a Ticker.
type ticker struct{ timer *timer }

func (t ticker) C() <-chan time.Time { return t.timer.C() }
func (t ticker) Stop()               { t.timer.Stop() }

// A timerHeap has its earliest timer first.
type timerHeap []*timer

func (h timerHeap) Len() int           { return len(h) }
func (h timerHeap) Less(i, j int) bool { return h[i].due.Before(h[j].due) }

func (h timerHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index = i
	h[j].index = j
}

func (h *timerHeap) Push(value any) {
	t := value.(*timer)
	t.index = len(*h)
	t.isPending = true
	*h = append(*h, t)
}

func (h *timerHeap) Pop() any {
	last := len(*h) - 1
	t := (*h)[last]
	(*h)[last] = nil
	*h = (*h)[:last]
	t.isPending = false
	return t
}
