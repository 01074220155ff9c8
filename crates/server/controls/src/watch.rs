//! Wraps the event stream of a watch, so that faults can drop it, expire it or delay its events.

use std::future::pending;
use std::sync::Arc;

use coracle_api::{Reason, Result, Revision, Status};
use coracle_proto::v1::FaultEffect;
use coracle_registry::attributes::Verb;
use coracle_registry::request::{WatchEvent, WatchStart, WatchStream};
use futures::StreamExt;
use tokio::sync::{broadcast, watch};

use crate::client::ClientKind;
use crate::controls::Controls;
use crate::fault::{FaultTarget, Stage};
use crate::injector::{InjectedFault, WatchKey};
use crate::open_watches::OpenWatch;
use crate::restore_barrier::Acknowledgement;

/// An open watch that faults can be injected into.
struct FaultyWatch {
    source: WatchSource,
    controls: Arc<Controls>,
    key: WatchKey,
    drop_fault_added: watch::Receiver<()>,
    /// Only a component's watch takes part in the restore barrier.
    restores: Option<broadcast::Receiver<Acknowledgement>>,
    /// Changes up to this revision waited behind a delayed event. They are not delayed again, or lags would add up.
    delayed_until_revision: Revision,
    _open: Option<OpenWatch>,
}

/// A watch as the registry has opened it.
pub(crate) struct WatchSource {
    pub(crate) events: WatchStream,
    /// Gives the store's newest revision.
    pub(crate) store_revision: Box<dyn Fn() -> Revision + Send + Sync>,
    /// The name that the watch's field selector requires. It is empty if the watch is not limited to one name.
    pub(crate) selected_name: String,
}

/// Wraps a new watch, so that both active faults and those added later apply to it. Fails with 410 if the watch would
/// resume from before an event at which a fault expired it.
pub(crate) fn wrap_watch(
    controls: Arc<Controls>,
    key: WatchKey,
    start: WatchStart,
    source: WatchSource,
) -> Result<WatchStream> {
    let is_component = key.0.kind == ClientKind::Component;
    if matches!(start, WatchStart::After(after) if after < controls.faults.min_watch_revision(&key)) {
        return Err(expired());
    }
    let watch = FaultyWatch {
        source,
        _open: (!is_component).then(|| controls.open_watches.open(key.clone())),
        key,
        drop_fault_added: controls.faults.subscribe_to_drop_faults(),
        restores: is_component.then(|| controls.restore_barrier.subscribe()),
        delayed_until_revision: Revision(0),
        controls,
    };
    Ok(futures::stream::unfold(Some(watch), async |watch| {
        let mut watch = watch?;
        let event = watch.next().await?;
        let next_state = event.is_ok().then_some(watch);
        Some((event, next_state))
    })
    .boxed())
}

fn expired() -> Status {
    Status::new(Reason::Expired, "too old resource version: an injected fault says so")
}

/// Waits for the next restore, or for ever if the watch takes no part in restores.
async fn next_restore(restores: &mut Option<broadcast::Receiver<Acknowledgement>>) -> Option<Acknowledgement> {
    match restores {
        Some(restores) => restores.recv().await.ok(),
        None => pending().await,
    }
}

impl FaultyWatch {
    /// Returns the next event, or `None` if the watch has ended or a fault has dropped it.
    async fn next(&mut self) -> Option<Result<WatchEvent>> {
        let event = loop {
            tokio::select! {
                biased;
                Ok(()) = self.drop_fault_added.changed() => {
                    if self.try_inject(Stage::WatchOpen, &self.source.selected_name).is_some() {
                        return None;
                    }
                }
                event = self.source.events.next() => break event?,
                // This branch is polled last, so a restore is acknowledged only once the client has read every event.
                acknowledgement = next_restore(&mut self.restores) => drop(acknowledgement),
            }
        };
        let Ok(WatchEvent::Change(_, object)) = &event else { return Some(event) };
        let stage = Stage::WatchEvent { is_delayed: object.revision() <= self.delayed_until_revision };
        let Some(fault) = self.try_inject(stage, &object.0.key.name) else { return Some(event) };
        match fault.effect {
            FaultEffect::DroppedWatch => None,
            FaultEffect::ExpiredWatch => {
                self.controls.faults.expire_watch(self.key.clone(), object.revision());
                Some(Err(expired()))
            }
            _ => {
                self.delayed_until_revision = (self.source.store_revision)();
                fault.wait().await;
                Some(event)
            }
        }
    }

    fn try_inject(&self, stage: Stage, name: &str) -> Option<InjectedFault> {
        let (client, collection) = &self.key;
        self.controls.faults.try_inject(&FaultTarget {
            stage,
            client,
            verb: Verb::Watch,
            collection,
            subresource: "",
            name,
        })
    }
}
