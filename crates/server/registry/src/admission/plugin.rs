//! The trait that admission plugins implement, and the view of the cluster that they are given.

use std::sync::Arc;

use coracle_api::{Clock, Profile, Result};
use coracle_json::Value;
use futures::future::BoxFuture;

use crate::admission::Attributes;
use crate::admission::reinvocation::Reinvocation;
use crate::authz::Authorizer;
use crate::catalog::Catalog;
use crate::conversion::Converter;
use crate::storage::Reader;
use crate::webhook::WebhookClient;

/// The read-only view of the cluster that every plugin is given.
pub(crate) struct ClusterView {
    pub(crate) profile: Profile,
    pub(crate) reader: Reader,
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) authorizer: Arc<Authorizer>,
    pub(crate) converter: Converter,
    pub(crate) webhook_client: Arc<dyn WebhookClient>,
    pub(crate) clock: Clock,
}

/// The asynchronous part of a plugin's work. It is `Ok(None)` if the request needs none, so that no future is
/// allocated.
pub(super) type AsyncResult<'a> = Result<Option<BoxFuture<'a, Result<()>>>>;

/// One admission plugin. It owns its settings and caches, and implements only the phases that it needs.
///
/// Each phase has a synchronous method and one that may wait. The chain calls both, in that order, before it goes on to
/// the next plugin. An error refuses the request.
pub(super) trait Plugin: Send + Sync {
    /// Whether the plugin does anything in this version of Kubernetes with these feature gates.
    fn is_active(&self, _profile: Profile) -> bool {
        true
    }

    /// Changes the object of a create or an update, before the kind's validation. It must leave the object normalised
    /// and defaulted, and may be called twice for one request.
    fn mutate(&self, _cluster: &ClusterView, _review: &Attributes, _object: &mut Value) -> Result<()> {
        Ok(())
    }

    /// Like [`Self::mutate`], but asynchronous. It is also called for a deletion, whose object is null.
    fn mutate_async<'a>(
        &'a self,
        _cluster: &'a ClusterView,
        _review: &'a Attributes<'a>,
        _object: &'a mut Value,
        _reinvocation: &'a mut Reinvocation,
    ) -> AsyncResult<'a> {
        Ok(None)
    }

    /// Validates the object as it will be stored. The object is `None` for a deletion.
    fn validate(&self, _cluster: &ClusterView, _review: &Attributes, _object: Option<&Value>) -> Result<()> {
        Ok(())
    }

    /// Like [`Self::validate`], for a plugin that has to wait.
    fn validate_async<'a>(
        &'a self,
        _cluster: &'a ClusterView,
        _review: &'a Attributes<'a>,
        _object: Option<&'a Value>,
    ) -> AsyncResult<'a> {
        Ok(None)
    }

    /// Whether the plugin is called for kinds that are never stored, such as SubjectAccessReview. In Kubernetes, only
    /// the webhook plugins are.
    fn handles_reviews(&self) -> bool {
        false
    }
}
