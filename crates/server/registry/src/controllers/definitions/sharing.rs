//! Runs the CustomResourceDefinition controller on several servers that share a store. Every server serves the custom
//! kinds, but only the leader writes statuses and finalizes definitions.

use std::sync::Arc;

use coracle_api::Revision;
use coracle_store::{Replica, Watch};
use tokio::sync::watch;

use super::DefinitionController;
use crate::dispatch::Registry;

/// Runs the controller until the replica closes. It publishes in `served_revision` the revision up to which every
/// definition is served.
pub async fn share(registry: Arc<Registry>, replica: Arc<dyn Replica>, served_revision: watch::Sender<Revision>) {
    let mut controller = DefinitionController::new(registry);
    while !replica.is_closed() {
        let term = replica.term();
        controller.runs_finalizer = term.is_some();
        let changes = controller.relist();
        served_revision.send_replace(changes.progress());
        match &term {
            Some(term) => drop(term.ended.run_until_cancelled(controller.run(changes)).await),
            None => tokio::select! {
                () = follow(&mut controller, changes, &served_revision) => {}
                _ = replica.elected() => {}
            },
        }
        // After a change of leader, the cached state may be ahead of the store and the previous leader may have left
        // work unfinished, so every definition is read again.
        for known in controller.known.values_mut() {
            known.revision = Revision(0);
            known.cleanup = None;
        }
    }
}

async fn follow(controller: &mut DefinitionController, mut changes: Watch, served_revision: &watch::Sender<Revision>) {
    while let Ok(event) = changes.next().await {
        controller.refresh(&event.record.key.name);
        served_revision.send_replace(changes.progress());
    }
}
