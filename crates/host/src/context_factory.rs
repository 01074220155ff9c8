//! Connects components to the API server in the same process, without a socket.

use std::sync::Arc;

use coracle_api::Clock;
use coracle_apiserver::{Identity, Server};
use coracle_client::{Context, InformerFactory};

use crate::activity::ActivityTracker;
use crate::partition::PartitionSwitch;

/// Creates each component's [`Context`]. All components share one clock and one set of informers, so a cluster holds
/// each object in memory once however many components watch it.
#[derive(Clone)]
pub(crate) struct ContextFactory {
    pub(crate) server: Arc<Server>,
    pub(crate) activity: ActivityTracker,
    pub(crate) informers: InformerFactory,
    pub(crate) clock: Clock,
}

impl ContextFactory {
    /// Creates the context of a component that calls the API server as `identity`.
    pub(crate) fn context(&self, identity: Identity) -> anyhow::Result<Context> {
        self.context_with_switch(identity, None)
    }

    /// Creates a context whose client can be partitioned from the API server, if it is given a switch.
    pub(crate) fn context_with_switch(
        &self,
        identity: Identity,
        switch: Option<PartitionSwitch>,
    ) -> anyhow::Result<Context> {
        Ok(Context {
            client: self.activity.client(&self.server, identity, switch)?,
            informers: self.informers.clone(),
            clock: self.clock.clone(),
            profile: self.server.registry().profile(),
        })
    }
}
