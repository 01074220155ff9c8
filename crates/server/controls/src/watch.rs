//! Faults in watches that are open.

use std::future::pending;
use std::sync::Arc;

use coracle_api::{Reason, Result, Revision, Status};
use coracle_proto::v1::FaultEffect;
use coracle_store::Store;
use futures::StreamExt;
use futures::stream::BoxStream;
use tokio::sync::{broadcast, watch};

use super::Controls;
use super::fault::{Moment, Occasion};
use super::faults::Strike;
use super::loading::Receipt;
use super::visit::{self, Client, Standing};
use crate::registry::{Notice, Request, Start, Verb};

type Notices = BoxStream<'static, Result<Notice>>;

struct Disturbed {
    notices: Notices,
    controls: Arc<Controls>,
    store: Store,
    /// The client and the collection.
    watcher: (Arc<Client>, Arc<str>),
    pinned_name: String,
    injections: watch::Receiver<()>,
    restores: Option<broadcast::Receiver<Receipt>>,
    /// Changes up to this one have waited out a lag, behind the one that it struck.
    lagged_through: Revision,
}

/// Exposes a new watch to the faults of now and later.
pub(crate) fn disturb(request: &Request, start: Start, store: &Store, notices: Notices) -> Result<Notices> {
    let Some(visit) = visit::current().filter(|visit| visit.client.standing != Standing::Kit) else {
        return Ok(notices);
    };
    let (controls, watcher) = (visit.controls.clone(), (visit.client.clone(), request.served.collection.clone()));
    if matches!(start, Start::After(after) if after < controls.faults.horizon(&watcher)) {
        return Err(expired());
    }
    let disturbed = Disturbed {
        notices,
        store: store.clone(),
        watcher,
        pinned_name: visit.name(),
        injections: controls.faults.injections(),
        restores: (visit.client.standing == Standing::Component).then(|| controls.loading.restores()),
        lagged_through: Revision(0),
        controls,
    };
    Ok(futures::stream::unfold(Some(disturbed), async |disturbed| {
        let mut disturbed = disturbed?;
        let notice = disturbed.next().await?;
        let goes_on = notice.is_ok().then_some(disturbed);
        Some((notice, goes_on))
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

impl Disturbed {
    async fn next(&mut self) -> Option<Result<Notice>> {
        let notice = loop {
            tokio::select! {
                biased;
                Ok(()) = self.injections.changed() => {
                    if self.strike(Moment::Open, &self.pinned_name).is_some() {
                        return None;
                    }
                }
                notice = self.notices.next() => break notice?,
                // This comes last, so the reader has taken every change and has come back for more.
                receipt = next_restore(&mut self.restores) => drop(receipt),
            }
        };
        let Ok(Notice::Change(_, object)) = &notice else { return Some(notice) };
        let moment = Moment::Event { is_late: object.revision() <= self.lagged_through };
        let Some(strike) = self.strike(moment, &object.0.key.name) else { return Some(notice) };
        match strike.effect {
            FaultEffect::DroppedWatch => None,
            FaultEffect::ExpiredWatch => {
                self.controls.faults.expire(self.watcher.clone(), object.revision());
                Some(Err(expired()))
            }
            _ => {
                self.lagged_through = self.store.revision();
                strike.wait().await;
                Some(notice)
            }
        }
    }

    fn strike(&self, moment: Moment, name: &str) -> Option<Strike> {
        let (client, collection) = &self.watcher;
        self.controls.faults.strike(&Occasion { moment, client, verb: Verb::Watch, collection, subresource: "", name })
    }
}
