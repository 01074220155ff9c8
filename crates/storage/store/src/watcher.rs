//! The store's side of one watch: a filter, and a queue of events that the writer fills and the watch's reader empties.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use coracle_api::Revision;
use parking_lot::Mutex;

use crate::delivery::{self, DeliveryGuard, DeliveryTracker};
use crate::filter::Filter;
use crate::history::Transition;
use crate::record::Record;

/// An emptied queue shrinks to this many events, so that one burst does not hold memory for the rest of the watch.
const MAX_IDLE_CAPACITY: usize = 256;

/// The type of a watch event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventKind {
    /// The object was created, or began to match the filter.
    Added,
    /// The object changed, and matches the filter both before and after.
    Modified,
    /// The object was deleted, or stopped matching the filter.
    Deleted,
}

/// One change, as a watch reports it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    /// The type of the event.
    pub kind: EventKind,
    /// The object at the change's revision. In a `Deleted` event it has the body from before the change.
    pub record: Arc<Record>,
}

/// Why a watch has no more events.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WatchEnd {
    /// The unread events passed the limit on the backlog, and were dropped.
    #[error("the watcher fell too far behind")]
    Lagged,
    /// The store closed or was reloaded, or the collection's watches were ended.
    #[error("the watch was closed")]
    Closed,
}

/// The state that a watch shares with its collection.
pub(crate) struct Watcher {
    pub(crate) filter: Filter,
    /// Only changes after this revision are reported.
    start_revision: Revision,
    queue: Mutex<EventQueue>,
}

impl Watcher {
    /// Returns a watcher whose queue starts with the matching changes in `replay`. Those do not count against
    /// `backlog_bytes`, or a watch that resumes from far back would end before it was read.
    pub(crate) fn new<'a>(
        filter: Filter,
        start_revision: Revision,
        replay: impl Iterator<Item = &'a Transition>,
        backlog_bytes: usize,
    ) -> Arc<Self> {
        let queue = Mutex::new(EventQueue { max_bytes: usize::MAX, ..EventQueue::default() });
        let mut watcher = Self { filter, start_revision, queue };
        replay.for_each(|transition| watcher.notify(transition, || transition.deleted_event_record()));
        let queue = watcher.queue.get_mut();
        queue.max_bytes = queue.bytes.saturating_add(backlog_bytes);
        Arc::new(watcher)
    }

    /// Queues the event that the change means to this watcher, if any. The record of a `Deleted` event comes from
    /// `deleted_event_record`, so that all watchers can share one copy.
    pub(crate) fn notify(&self, transition: &Transition, deleted_event_record: impl FnOnce() -> Arc<Record>) {
        if transition.record.revision <= self.start_revision {
            return;
        }
        let matches = |record: Option<&Arc<Record>>| record.is_some_and(|record| self.filter.matches(record));
        let (kind, record) = match (matches(transition.before.as_ref()), matches(transition.after())) {
            (false, false) => return,
            (false, true) => (EventKind::Added, transition.record.clone()),
            (true, true) => (EventKind::Modified, transition.record.clone()),
            (true, false) => (EventKind::Deleted, deleted_event_record()),
        };
        self.update_and_wake(|queue| queue.push(Event { kind, record }));
    }

    /// Makes `tracker` wait for this watcher whenever it has unsent events.
    pub(crate) fn track_delivery(&self, tracker: Arc<DeliveryTracker>) {
        self.queue.lock().delivery_tracker = Some(tracker);
    }

    /// Ends the watch after the events that are queued. `revision` is the store's current revision.
    pub(crate) fn close(&self, revision: Revision) {
        self.update_and_wake(|queue| queue.end = Some((WatchEnd::Closed, revision)));
    }

    /// Takes the next event, or arranges for the task to be woken when there is one.
    pub(crate) fn poll_next(&self, context: &mut Context<'_>) -> Poll<Result<Event, WatchEnd>> {
        let mut queue = self.queue.lock();
        match (queue.pop(), queue.end) {
            (Some(event), _) => Poll::Ready(Ok(event)),
            (None, Some((end, _))) => Poll::Ready(Err(end)),
            (None, None) => {
                queue.waker = Some(context.waker().clone());
                if let Some(guard) = queue.delivery_guard.take() {
                    delivery::release(guard);
                }
                Poll::Pending
            }
        }
    }

    /// Takes the next event if one is queued.
    pub(crate) fn try_next(&self) -> Option<Event> {
        self.queue.lock().pop()
    }

    /// Returns the revision up to which the reader has taken every matching event. `store_revision` must have been
    /// read before this call, so that every event up to it is already in the queue or taken.
    pub(crate) fn progress(&self, store_revision: Revision) -> Revision {
        let queue = self.queue.lock();
        let ended_at = queue.end.map(|(_, revision)| revision);
        queue.revision_before_first_event().or(ended_at).unwrap_or(store_revision).max(self.start_revision)
    }

    /// Changes the queue and wakes the reader, unless the watch has ended.
    fn update_and_wake(&self, update: impl FnOnce(&mut EventQueue)) {
        let mut queue = self.queue.lock();
        if queue.end.is_none() {
            update(&mut queue);
            let waker = queue.waker.take();
            drop(queue);
            if let Some(waker) = waker {
                waker.wake();
            }
        }
    }
}

#[derive(Default)]
struct EventQueue {
    events: VecDeque<Event>,
    bytes: usize,
    max_bytes: usize,
    /// Why no more events will be queued, and the revision up to which the reader misses none.
    end: Option<(WatchEnd, Revision)>,
    /// The reader's waker, while it waits for an event.
    waker: Option<Waker>,
    /// This is set if writes wait for this watcher to send their events.
    delivery_tracker: Option<Arc<DeliveryTracker>>,
    /// The guard is held from when an event is queued until the reader finds the queue empty.
    delivery_guard: Option<DeliveryGuard>,
}

impl EventQueue {
    /// Queues the event, or ends the watch and frees its events if the queue is over its limit.
    fn push(&mut self, event: Event) {
        if self.bytes > self.max_bytes {
            self.end = self.revision_before_first_event().map(|revision| (WatchEnd::Lagged, revision));
            self.events = VecDeque::new();
        } else {
            if self.delivery_guard.is_none() {
                self.delivery_guard = self.delivery_tracker.as_deref().map(DeliveryTracker::guard);
            }
            self.bytes += event.record.estimated_bytes();
            self.events.push_back(event);
        }
    }

    fn pop(&mut self) -> Option<Event> {
        let event = self.events.pop_front()?;
        self.bytes -= event.record.estimated_bytes();
        if self.events.is_empty() {
            self.events.shrink_to(MAX_IDLE_CAPACITY);
        }
        Some(event)
    }

    fn revision_before_first_event(&self) -> Option<Revision> {
        self.events.front().map(|first| Revision(first.record.revision.0 - 1))
    }
}
