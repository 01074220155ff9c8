//! With several servers, each serves the custom kinds, and the writer alone keeps status and cleans up.

use std::sync::Arc;

use coracle_api::Revision;
use coracle_store::{Replica, Watch};
use tokio::sync::watch;

use super::Definitions;
use crate::dispatch::Registry;

/// Tells `reached` the revision up to which every definition is served.
pub async fn share(registry: Arc<Registry>, replica: Arc<dyn Replica>, reached: watch::Sender<Revision>) {
    let mut definitions = Definitions::new(registry);
    while !replica.is_closed() {
        let term = replica.term();
        definitions.cleans_up = term.is_some();
        let changes = definitions.read_all();
        reached.send_replace(changes.progress());
        match &term {
            Some(term) => drop(term.ended.run_until_cancelled(definitions.run(changes)).await),
            None => tokio::select! {
                () = follow(&mut definitions, changes, &reached) => {}
                _ = replica.elected() => {}
            },
        }
        // What is known may be ahead of the store, and the last writer may have left work undone.
        for known in definitions.known.values_mut() {
            (known.revision, known.cleanup) = (Revision(0), None);
        }
    }
}

async fn follow(definitions: &mut Definitions, mut changes: Watch, reached: &watch::Sender<Revision>) {
    while let Ok(event) = changes.next().await {
        definitions.read(&event.record.key.name);
        reached.send_replace(changes.progress());
    }
}
