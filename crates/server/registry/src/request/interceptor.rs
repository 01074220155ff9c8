//! The seam through which another crate observes requests, and delays or fails them.
//!
//! The test controls use it for faults and the journal. A server without an interceptor pays nothing for them.

use std::sync::Arc;

use coracle_api::{ObjectKey, Result, Revision, Status};
use coracle_json::Value;
use futures::future::BoxFuture;

use crate::attributes::{Target, User, Verb};
use crate::request::{Request, WatchStart, WatchStream};

/// A wait that an interceptor imposes on a request before the registry goes on with it.
pub type Delay = BoxFuture<'static, ()>;

/// Puts another interceptor around the one that a server would otherwise have.
pub type InterceptorLayer = Box<dyn FnOnce(Arc<dyn Interceptor>) -> Arc<dyn Interceptor> + Send>;

/// A permission that a request needs because of what it writes, besides its own verb on its own resource.
#[derive(Clone, Copy, Debug)]
pub struct ExtraPermission<'a> {
    /// Such as `bind`, `escalate` or `approve`.
    pub verb: &'static str,
    /// The API group of `resource`.
    pub group: &'a str,
    /// The resource as a role names it, such as `deployments/finalizers`.
    pub resource: &'a str,
    /// Empty at the cluster scope.
    pub namespace: &'a str,
    /// The name to which a role can limit the permission. Empty if it cannot.
    pub name: &'a str,
    /// A user who has all the permissions of these RBAC rules does not need this one.
    pub unless_held: Option<&'a [Value]>,
}

/// Observes every request that a client makes. It does not see those that the server makes for itself.
pub trait Interceptor: Send + Sync {
    /// Called once the user is authenticated. The result follows this one request, and is dropped when it ends.
    fn intercept(self: Arc<Self>, user: &User, user_agent: &str) -> Arc<dyn RequestInterceptor>;
}

/// Follows one request. The methods are listed in the order in which the registry calls them. None is called for a
/// request that is not about a resource, except [`Self::finished`].
pub trait RequestInterceptor: Send + Sync {
    /// The registry is about to authorize the request. An update that turns out to create its object is authorized a
    /// second time, for `create`.
    fn before_authorization(&self, verb: Verb, target: &Target);

    /// The request is authorized and its route exists. An error refuses it.
    fn before_request(&self, request: &Request) -> Result<Option<Delay>>;

    /// The body of a create has given the object's name, or its `generateName`. An error refuses the request.
    fn before_create(&self, name: &str, is_generated: bool) -> Result<Option<Delay>>;

    /// The request needs a further permission. This is called for an administrator too.
    fn needs_permission(&self, _permission: ExtraPermission<'_>) {}

    /// A list has `resourceVersion=0`, which allows any state however old. Returns the revision to serve it from, or
    /// `None` for the newest.
    fn stale_list_revision(&self) -> Option<Revision> {
        None
    }

    /// The store has committed a write that changed the object at `key`.
    fn committed(&self, key: &ObjectKey, is_new: bool);

    /// Wraps the events of a new watch. `store_revision` gives the store's newest revision whenever it is called.
    fn wrap_watch(
        &self,
        start: WatchStart,
        events: WatchStream,
        store_revision: Box<dyn Fn() -> Revision + Send + Sync>,
    ) -> Result<WatchStream>;

    /// The request has ended, with `error` if it failed. An error from this method replaces the client's answer.
    fn finished(&self, error: Option<&Status>) -> Result<()>;
}
