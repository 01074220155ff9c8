//! Watches, as a stream that both fronts send in their own way.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use coracle_api::{Result, Revision};
use coracle_store::{EventKind, Record, Watch};
use futures::StreamExt;
use futures::stream::BoxStream;
use tokio::time::{Instant, Sleep, sleep_until};

use super::read::unreadable;
use super::{Registry, Request, Selection};
use crate::catalog::Served;
use crate::control;
use crate::object::Object;

const BOOKMARK_PERIOD: Duration = Duration::from_secs(60);
/// A last bookmark goes out this long before a watch times out.
const LAST_BOOKMARK_LEAD: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Start {
    /// With what exists now.
    Existing,
    Now,
    After(Revision),
}

pub(crate) struct WatchOptions {
    pub(crate) start: Start,
    pub(crate) bookmarks: bool,
    pub(crate) timeout: Option<Duration>,
}

pub(crate) enum Notice {
    Existing(Object),
    /// Every object that existed at this revision has been sent.
    Synced(Revision),
    Change(EventKind, Object),
    Bookmark(Revision),
}

struct Feed {
    registry: Arc<Registry>,
    served: Arc<Served>,
    existing: std::vec::IntoIter<Arc<Record>>,
    synced_at: Option<Revision>,
    changes: Watch,
    next_bookmark: Option<Instant>,
    deadline: Option<Instant>,
    /// Set for the earlier of those two.
    timer: Option<Pin<Box<Sleep>>>,
}

impl Registry {
    /// The stream ends when its time is up, when its reader falls behind, and when the server stops.
    pub(crate) fn watch(
        self: &Arc<Self>,
        request: &Request,
        selection: &Selection,
        options: &WatchOptions,
    ) -> Result<BoxStream<'static, Result<Notice>>> {
        let (collection, filter) = (&request.served.collection, selection.filter(request)?);
        let after = match options.start {
            Start::Existing => None,
            Start::Now => Some(self.store.revision()),
            Start::After(revision) => Some(revision),
        };
        let (existing, synced_at, changes) = match after {
            Some(after) => (
                Vec::new(),
                None,
                self.store.watch(collection, filter, after).map_err(|error| unreadable(after, &error))?,
            ),
            None => {
                let (listing, changes) = self.store.list_and_watch(collection, filter);
                (listing.items, Some(listing.revision), changes)
            }
        };
        if !request.user.is_component() {
            self.store.track_delivery(&changes);
        }
        let deadline = options.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let next_bookmark = options.bookmarks.then(|| next_bookmark(deadline));
        let (registry, served) = (self.clone(), request.served.clone());
        let existing = existing.into_iter();
        let feed =
            Box::new(Feed { registry, served, existing, synced_at, changes, next_bookmark, deadline, timer: None });
        let notices = futures::stream::unfold(Some(feed), async |feed| {
            let mut feed = feed?;
            let notice = feed.next().await?;
            let goes_on = notice.is_ok().then_some(feed);
            Some((notice, goes_on))
        });
        let notices = self.metrics.while_open(request.resource(), notices).boxed();
        control::disturb(request, options.start, &self.store, self.while_allowed(request, selection, notices))
    }
}

fn next_bookmark(deadline: Option<Instant>) -> Instant {
    let (now, last) = (Instant::now(), deadline.and_then(|deadline| deadline.checked_sub(LAST_BOOKMARK_LEAD)));
    last.filter(|last| *last > now).map_or(now + BOOKMARK_PERIOD, |last| last.min(now + BOOKMARK_PERIOD))
}

impl Feed {
    async fn next(&mut self) -> Option<Result<Notice>> {
        if let Some(record) = self.existing.next() {
            return Some(self.registry.serve(&self.served, record).await.map(Notice::Existing));
        }
        if let Some(revision) = self.synced_at.take() {
            return Some(Ok(Notice::Synced(revision)));
        }
        let alarm = self.next_bookmark.into_iter().chain(self.deadline).min();
        let event = match alarm {
            None => Some(self.changes.next().await),
            Some(alarm) => {
                let timer = self.timer.get_or_insert_with(|| Box::pin(sleep_until(alarm)));
                tokio::select! {
                    biased;
                    () = timer => None,
                    event = self.changes.next() => Some(event),
                }
            }
        };
        match event {
            Some(event) => {
                let event = event.ok()?;
                Some(
                    self.registry
                        .serve(&self.served, event.record)
                        .await
                        .map(|object| Notice::Change(event.kind, object)),
                )
            }
            None if alarm == self.deadline => None,
            None => {
                (self.next_bookmark, self.timer) = (Some(next_bookmark(self.deadline)), None);
                Some(Ok(Notice::Bookmark(self.changes.progress())))
            }
        }
    }
}
