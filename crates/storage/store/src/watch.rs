//! One watcher: the writer fills its mailbox and its reader empties it.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::{Arc, Weak};
use std::task::{Poll, Waker};

use coracle_api::Revision;
use parking_lot::{Mutex, RwLock};

use crate::delivery::{self, Deliveries, Receipt};
use crate::history::Transition;
use crate::index::Index;
use crate::{Filter, Record};

/// The room for events that an emptied mailbox keeps.
const IDLE_CAPACITY: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventKind {
    Added,
    Modified,
    Deleted,
}

/// An object that enters the filter is `Added`. One that leaves is `Deleted`, with its earlier body.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub kind: EventKind,
    pub record: Arc<Record>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WatchEnd {
    #[error("the watcher fell too far behind")]
    Lagged,
    #[error("the watch was closed")]
    Closed,
}

pub struct Watch {
    pub(crate) mailbox: Arc<Mailbox>,
    pub(crate) collection: Box<str>,
    pub(crate) index: Weak<RwLock<Index>>,
}

impl Watch {
    /// Cancel-safe.
    pub async fn next(&mut self) -> Result<Event, WatchEnd> {
        poll_fn(|context| {
            let mut queue = self.mailbox.queue.lock();
            match (queue.pop(), queue.end) {
                (Some(event), _) => Poll::Ready(Ok(event)),
                (None, Some((end, _))) => Poll::Ready(Err(end)),
                (None, None) => {
                    queue.reader = Some(context.waker().clone());
                    queue.receipt.take().into_iter().for_each(delivery::release);
                    Poll::Pending
                }
            }
        })
        .await
    }

    pub fn try_next(&mut self) -> Option<Event> {
        self.mailbox.queue.lock().pop()
    }

    /// Every matching event up to this revision has been handed out. Never before the watch's start.
    pub fn progress(&self) -> Revision {
        // Read first: whatever the store has done by now is in the mailbox.
        let current = self.index.upgrade().map(|index| index.read().revision).unwrap_or_default();
        let queue = self.mailbox.queue.lock();
        let ended_at = queue.end.map(|(_, revision)| revision);
        queue.before_first().or(ended_at).unwrap_or(current).max(self.mailbox.after)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if let Some(index) = self.index.upgrade() {
            index.write().unsubscribe(&self.collection, &self.mailbox);
        }
    }
}

pub(crate) struct Mailbox {
    pub(crate) filter: Filter,
    after: Revision,
    queue: Mutex<Queue>,
}

impl Mailbox {
    /// The replay does not count against `backlog_bytes`.
    pub(crate) fn new<'a>(
        filter: Filter,
        after: Revision,
        replay: impl Iterator<Item = &'a Transition>,
        backlog_bytes: usize,
    ) -> Arc<Self> {
        let mut mailbox = Self { filter, after, queue: Mutex::new(Queue { limit: usize::MAX, ..Queue::default() }) };
        replay.for_each(|transition| mailbox.offer(transition, || transition.departed()));
        let queue = mailbox.queue.get_mut();
        queue.limit = queue.weight.saturating_add(backlog_bytes);
        Arc::new(mailbox)
    }

    pub(crate) fn offer(&self, transition: &Transition, departed: impl FnOnce() -> Arc<Record>) {
        if transition.record.revision <= self.after {
            return;
        }
        let matches = |record: Option<&Arc<Record>>| record.is_some_and(|record| self.filter.matches(record));
        let (kind, record) = match (matches(transition.before.as_ref()), matches(transition.after())) {
            (false, false) => return,
            (false, true) => (EventKind::Added, transition.record.clone()),
            (true, true) => (EventKind::Modified, transition.record.clone()),
            (true, false) => (EventKind::Deleted, departed()),
        };
        self.update(|queue| queue.push(Event { kind, record }));
    }

    pub(crate) fn report_to(&self, deliveries: Arc<Deliveries>) {
        self.queue.lock().deliveries = Some(deliveries);
    }

    pub(crate) fn close(&self, revision: Revision) {
        self.update(|queue| queue.end = Some((WatchEnd::Closed, revision)));
    }

    fn update(&self, change: impl FnOnce(&mut Queue)) {
        let mut queue = self.queue.lock();
        if queue.end.is_none() {
            change(&mut queue);
            let reader = queue.reader.take();
            drop(queue);
            reader.into_iter().for_each(Waker::wake);
        }
    }
}

#[derive(Default)]
struct Queue {
    events: VecDeque<Event>,
    weight: usize,
    limit: usize,
    /// Why no more events will come, and the revision up to which none is missing.
    end: Option<(WatchEnd, Revision)>,
    reader: Option<Waker>,
    /// Present if writers wait for this watcher.
    deliveries: Option<Arc<Deliveries>>,
    /// Held from the first event that is queued until the reader has taken the last.
    receipt: Option<Receipt>,
}

impl Queue {
    fn push(&mut self, event: Event) {
        if self.weight > self.limit {
            self.end = self.before_first().map(|revision| (WatchEnd::Lagged, revision));
            self.events = VecDeque::new();
        } else {
            if self.receipt.is_none() {
                self.receipt = self.deliveries.as_deref().map(Deliveries::receipt);
            }
            self.weight += event.record.weight();
            self.events.push_back(event);
        }
    }

    fn pop(&mut self) -> Option<Event> {
        let event = self.events.pop_front()?;
        self.weight -= event.record.weight();
        if self.events.is_empty() {
            self.events.shrink_to(IDLE_CAPACITY);
        }
        Some(event)
    }

    fn before_first(&self) -> Option<Revision> {
        self.events.front().map(|first| Revision(first.record.revision.0 - 1))
    }
}
