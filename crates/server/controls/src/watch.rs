//! Faults in watches that are open.

use std::future::pending;
use std::sync::Arc;

use coracle_api::{Reason, Result, Revision, Status};
use coracle_proto::v1::FaultEffect;
use coracle_registry::attributes::Verb;
use coracle_registry::request::{WatchEvent, WatchStart, WatchStream};
use futures::StreamExt;
use tokio::sync::{broadcast, watch};

use crate::client::{Client, Standing};
use crate::controls::Controls;
use crate::fault::{FaultTarget, Stage};
use crate::faults::InjectedFault;
use crate::loading::Receipt;

struct FaultyWatch {
    source: WatchSource,
    controls: Arc<Controls>,
    /// The client and the collection.
    watcher: (Arc<Client>, Arc<str>),
    injections: watch::Receiver<()>,
    restores: Option<broadcast::Receiver<Receipt>>,
    /// Changes up to this one have waited out a lag, behind the one that it struck.
    lagged_through: Revision,
}

/// A watch as the registry has opened it.
pub(crate) struct WatchSource {
    pub(crate) events: WatchStream,
    /// Gives the store's newest revision.
    pub(crate) store_revision: Box<dyn Fn() -> Revision + Send + Sync>,
    /// The one name that the watch selects, or empty.
    pub(crate) pinned_name: String,
}

/// Exposes a new watch to the faults of now and later. `watcher` is its client and its collection.
pub(crate) fn wrap_watch(
    controls: Arc<Controls>,
    watcher: (Arc<Client>, Arc<str>),
    start: WatchStart,
    source: WatchSource,
) -> Result<WatchStream> {
    let is_component = watcher.0.standing == Standing::Component;
    if matches!(start, WatchStart::After(after) if after < controls.faults.horizon(&watcher)) {
        return Err(expired());
    }
    let watch = FaultyWatch {
        source,
        watcher,
        injections: controls.faults.injections(),
        restores: is_component.then(|| controls.loading.restores()),
        lagged_through: Revision(0),
        controls,
    };
    Ok(futures::stream::unfold(Some(watch), async |watch| {
        let mut watch = watch?;
        let event = watch.next().await?;
        let goes_on = event.is_ok().then_some(watch);
        Some((event, goes_on))
    })
    .boxed())
}

fn expired() -> Status {
    Status::new(Reason::Expired, "too old resource version: an injected fault says so")
}

async fn next_restore(restores: &mut Option<broadcast::Receiver<Receipt>>) -> Option<Receipt> {
    match restores {
        Some(restores) => restores.recv().await.ok(),
        None => pending().await,
    }
}

impl FaultyWatch {
    async fn next(&mut self) -> Option<Result<WatchEvent>> {
        let event = loop {
            tokio::select! {
                biased;
                Ok(()) = self.injections.changed() => {
                    if self.strike(Stage::Open, &self.source.pinned_name).is_some() {
                        return None;
                    }
                }
                event = self.source.events.next() => break event?,
                // This comes last, so the reader has taken every change and has come back for more.
                receipt = next_restore(&mut self.restores) => drop(receipt),
            }
        };
        let Ok(WatchEvent::Change(_, object)) = &event else { return Some(event) };
        let stage = Stage::Event { is_late: object.revision() <= self.lagged_through };
        let Some(strike) = self.strike(stage, &object.0.key.name) else { return Some(event) };
        match strike.effect {
            FaultEffect::DroppedWatch => None,
            FaultEffect::ExpiredWatch => {
                self.controls.faults.expire(self.watcher.clone(), object.revision());
                Some(Err(expired()))
            }
            _ => {
                self.lagged_through = (self.source.store_revision)();
                strike.wait().await;
                Some(event)
            }
        }
    }

    fn strike(&self, stage: Stage, name: &str) -> Option<InjectedFault> {
        let (client, collection) = &self.watcher;
        self.controls.faults.strike(&FaultTarget {
            stage,
            client,
            verb: Verb::Watch,
            collection,
            subresource: "",
            name,
        })
    }
}
