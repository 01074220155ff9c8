//! Watches, as a stream of events that the REST and gRPC servers each encode.

use std::future::ready;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use coracle_api::{Result, Revision};
use coracle_store::{Record, Watch};
use futures::StreamExt;
use tokio::time::{Instant, Sleep, sleep_until};

use super::read::{filter, read_error_to_status};
use crate::attributes::{Selection, Target, Verb};
use crate::authn::node_credential;
use crate::catalog::ResourceInfo;
use crate::conversion::Converter;
use crate::request::{Request, WatchEvent, WatchStart, WatchStream};
use crate::verbs::Pipeline;

const BOOKMARK_PERIOD: Duration = Duration::from_secs(60);
/// A last bookmark goes out this long before a watch times out.
const LAST_BOOKMARK_LEAD: Duration = Duration::from_secs(2);

/// How a watch begins and ends.
pub struct WatchOptions {
    /// The point from which events are sent.
    pub start: WatchStart,
    /// Whether the client accepts bookmark events.
    pub bookmarks: bool,
    /// How long the watch stays open. `None` means that there is no limit.
    pub timeout: Option<Duration>,
}

struct Watcher {
    converter: Converter,
    served: Arc<ResourceInfo>,
    existing: std::vec::IntoIter<Arc<Record>>,
    synced_at: Option<Revision>,
    changes: Watch,
    next_bookmark: Option<Instant>,
    deadline: Option<Instant>,
    /// The timer for the earlier of `next_bookmark` and `deadline`.
    timer: Option<Pin<Box<Sleep>>>,
}

/// Opens a watch. The stream ends at its timeout, when the client falls behind, or when the server stops.
pub(crate) fn watch(
    pipeline: &Pipeline,
    request: &Request,
    selection: &Selection,
    options: &WatchOptions,
) -> Result<WatchStream> {
    let collection = &request.served.collection;
    let filter = filter(selection, request)?;
    let after = match options.start {
        WatchStart::Existing => None,
        WatchStart::Now => Some(pipeline.storage.reader().revision()),
        WatchStart::After(revision) => Some(revision),
    };
    let (existing, synced_at, changes) = match after {
        Some(after) => (
            Vec::new(),
            None,
            pipeline
                .storage
                .reader()
                .watch(collection, filter, after)
                .map_err(|error| read_error_to_status(after, &error))?,
        ),
        None => {
            let (listing, changes) = pipeline.storage.reader().list_and_watch(collection, filter);
            (listing.items, Some(listing.revision), changes)
        }
    };
    if !request.context.user.is_component() {
        pipeline.storage.track_delivery(&changes);
    }
    let deadline = options.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    let next_bookmark = options.bookmarks.then(|| next_bookmark(deadline));
    let converter = pipeline.converter.clone();
    let served = request.served.clone();
    let existing = existing.into_iter();
    let watcher =
        Box::new(Watcher { converter, served, existing, synced_at, changes, next_bookmark, deadline, timer: None });
    let events = futures::stream::unfold(Some(watcher), async |watcher| {
        let mut watcher = watcher?;
        let event = watcher.next().await?;
        let next_state = event.is_ok().then_some(watcher);
        Some((event, next_state))
    });
    let events = end_when_node_is_denied(pipeline, request, selection, events.boxed());
    let Some(interceptor) = &request.context.interceptor else { return Ok(events) };
    let reader = pipeline.storage.reader().clone();
    interceptor.wrap_watch(options.start, events, Box::new(move || reader.revision()))
}

/// A node's watch can stay open for ever, so it is authorized again before each event. It ends once the node's
/// credential is revoked, or its pods no longer use the object. Other users' watches are left alone.
fn end_when_node_is_denied(
    pipeline: &Pipeline,
    request: &Request,
    selection: &Selection,
    events: WatchStream,
) -> WatchStream {
    if request.context.user.as_node().is_none() {
        return events;
    }
    let authenticator = pipeline.authenticator.clone();
    let authorizer = pipeline.authorizer.clone();
    let user = request.context.user.clone();
    let mut target = Target::collection(request.resource().clone(), &request.key.namespace);
    target.key.name = selection.pinned_name();
    target.node = selection.pinned_node();
    let is_allowed = move |_: &_| {
        let is_revoked = node_credential::is_revoked_node(&authenticator, &user);
        ready(!is_revoked && authorizer.authorize(&user, Verb::Watch, &target).is_ok())
    };
    events.take_while(is_allowed).boxed()
}

fn next_bookmark(deadline: Option<Instant>) -> Instant {
    let now = Instant::now();
    let last = deadline.and_then(|deadline| deadline.checked_sub(LAST_BOOKMARK_LEAD));
    last.filter(|last| *last > now).map_or(now + BOOKMARK_PERIOD, |last| last.min(now + BOOKMARK_PERIOD))
}

impl Watcher {
    async fn next(&mut self) -> Option<Result<WatchEvent>> {
        if let Some(record) = self.existing.next() {
            return Some(self.converter.serve(&self.served, record).await.map(WatchEvent::Existing));
        }
        if let Some(revision) = self.synced_at.take() {
            return Some(Ok(WatchEvent::Synced(revision)));
        }
        let wake_at = self.next_bookmark.into_iter().chain(self.deadline).min();
        let event = match wake_at {
            None => Some(self.changes.next().await),
            Some(wake_at) => {
                let timer = self.timer.get_or_insert_with(|| Box::pin(sleep_until(wake_at)));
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
                    self.converter
                        .serve(&self.served, event.record)
                        .await
                        .map(|object| WatchEvent::Change(event.kind, object)),
                )
            }
            None if wake_at == self.deadline => None,
            None => {
                self.next_bookmark = Some(next_bookmark(self.deadline));
                self.timer = None;
                Some(Ok(WatchEvent::Bookmark(self.changes.progress())))
            }
        }
    }
}
