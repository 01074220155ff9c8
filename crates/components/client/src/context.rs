//! What a component is given to run with.

use coracle_api::{Clock, Profile};

use crate::client::Client;
use crate::informer::factory::InformerFactory;
use crate::queue::WorkQueue;
use crate::recorder::EventRecorder;

/// A component's access to the cluster. Components in one process share the informers and the clock.
#[derive(Clone)]
pub struct Context {
    /// The client that carries this component's own credentials.
    pub client: Client,
    /// The informers that all components of the process share.
    pub informers: InformerFactory,
    /// The source of cluster time, which a test may advance.
    pub clock: Clock,
    /// The API server's version of Kubernetes and its feature gates.
    pub profile: Profile,
}

impl Context {
    /// Creates a work queue. `name` is the controller's name in logs and metrics.
    pub fn queue(&self, name: &'static str) -> WorkQueue {
        WorkQueue::new(name, &self.clock).with_metrics(self.client.metrics()).with_pacer(self.client.pacer())
    }

    /// Starts a recorder whose events name `component` as their source. `host` is the node that it runs on, or empty.
    pub fn recorder(&self, component: &str, host: &str) -> EventRecorder {
        EventRecorder::start(self.client.clone(), self.clock.clone(), component, host)
    }
}
