//! The hooks of the kinds whose default propagation policy is not `Background`.

use crate::attributes::DeleteOptions;
use crate::hooks::{KindHooks, Propagation};
use crate::request::Request;

/// Events own nothing, and the garbage collector does not watch them.
pub(super) struct EventHooks;

impl KindHooks for EventHooks {
    fn default_propagation(&self) -> Propagation {
        Propagation::Unsupported
    }
}

/// A Job orphans its pods, as it did before Kubernetes had a garbage collector.
pub(super) struct JobHooks;

impl KindHooks for JobHooks {
    fn warn_on_delete(&self, request: &Request, options: &DeleteOptions) {
        if options.policy().is_none() {
            request.warn("child pods are preserved by default: give propagationPolicy=Background to delete them too");
        }
    }

    fn default_propagation(&self) -> Propagation {
        Propagation::Orphan
    }
}

/// A ReplicationController orphans its pods for the same reason as a Job, but without a warning.
pub(super) struct ReplicationControllerHooks;

impl KindHooks for ReplicationControllerHooks {
    fn default_propagation(&self) -> Propagation {
        Propagation::Orphan
    }
}
