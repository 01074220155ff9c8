//! What an admission plugin implements, and what it may look at.

use std::sync::Arc;

use coracle_api::{Clock, Result};
use coracle_json::Value;
use futures::future::BoxFuture;

use crate::admission::Review;
use crate::authz::Authorizer;
use crate::catalog::Catalog;
use crate::conversion::Converter;
use crate::storage::Reader;
use crate::webhook::WebhookClient;

/// The read-only view of the cluster that every plugin is given.
pub(crate) struct ClusterView {
    pub(crate) reader: Reader,
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) authorizer: Arc<Authorizer>,
    pub(crate) converter: Converter,
    pub(crate) webhook_client: Arc<dyn WebhookClient>,
    pub(crate) clock: Clock,
}

/// The part of a plugin's work that has to wait. It is `Ok(None)` if this request needs none, which allocates nothing.
pub(super) type Deferred<'a> = Result<Option<BoxFuture<'a, Result<()>>>>;

/// Runs every plugin's [`Plugin::mutate`] again, as Kubernetes does after a webhook has changed the object.
pub(super) type Reinvoke<'a> = &'a (dyn Fn(&mut Value) -> Result<()> + Sync);

/// One admission plugin. It owns its settings and caches, and implements only the phases that it needs.
///
/// Each phase has a synchronous method and one that may wait. The chain calls both, in that order, before it goes on to
/// the next plugin. An error refuses the request.
pub(super) trait Plugin: Send + Sync {
    /// Changes the object of a create or an update, before the kind's validation. It must leave the object normal and
    /// defaulted, and may be called twice for one request.
    fn mutate(&self, _cluster: &ClusterView, _review: &Review, _object: &mut Value) -> Result<()> {
        Ok(())
    }

    /// Like [`Self::mutate`], but it is called once, and for deletions too. Their object is null.
    fn mutate_async<'a>(
        &'a self,
        _cluster: &'a ClusterView,
        _review: &'a Review<'a>,
        _object: &'a mut Value,
        _reinvoke: Reinvoke<'a>,
    ) -> Deferred<'a> {
        Ok(None)
    }

    /// Judges the object as it will be stored. A deletion has none.
    fn validate(&self, _cluster: &ClusterView, _review: &Review, _object: Option<&Value>) -> Result<()> {
        Ok(())
    }

    /// Like [`Self::validate`], for a plugin that has to wait.
    fn validate_async<'a>(
        &'a self,
        _cluster: &'a ClusterView,
        _review: &'a Review<'a>,
        _object: Option<&'a Value>,
    ) -> Deferred<'a> {
        Ok(None)
    }

    /// Whether the plugin is asked about reviews such as SubjectAccessReview, which store nothing. In Kubernetes only
    /// webhooks are.
    fn handles_reviews(&self) -> bool {
        false
    }
}
