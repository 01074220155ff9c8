//! One request on its way through the registry: its context, and what it was authorized to do.

pub(crate) mod decode;
mod interceptor;
mod watch_event;

use std::sync::Arc;

use coracle_api::{Cause, ObjectKey, ResourceId, Result, Status};
use coracle_kinds::{Kind, Subresource, WriteTarget};
use parking_lot::Mutex;
use tracing::Span;

pub use self::decode::Document;
pub use self::interceptor::{Delay, ExtraPermission, Interceptor, InterceptorLayer, RequestInterceptor};
pub use self::watch_event::{WatchEvent, WatchStart, WatchStream};
use crate::attributes::{Target, User, Verb};
use crate::catalog::{BodyType, Catalog, ResourceInfo};
use crate::errors::{method_not_allowed, no_such_route};

/// Warnings past this many are dropped, so that they fit in a response's headers.
const MAX_WARNINGS: usize = 50;
const MAX_WARNING_CHARS: usize = 1024;

/// Who makes a request, and what observes it. It is made once for each request and passed by hand: nothing in the
/// server keeps request state in a task-local. A clone is cheap and refers to the same request.
#[derive(Clone)]
pub struct RequestContext {
    /// The authenticated user, or the one whom they impersonate.
    pub user: Arc<User>,
    /// The request's span. The registry records the `verb`, `resource`, `subresource`, `namespace` and `name` in it.
    pub span: Span,
    /// `None` if the server has no [`Interceptor`], and for the server's own requests.
    pub(crate) interceptor: Option<Arc<dyn RequestInterceptor>>,
}

impl RequestContext {
    /// The context of a request that the server makes for itself.
    pub(crate) fn internal() -> Self {
        Self { user: Arc::new(User::apiserver()), span: Span::none(), interceptor: None }
    }

    /// Reports the request's outcome to the interceptor, and returns what the client is to be told.
    pub fn finish<T>(&self, outcome: Result<T>) -> Result<T> {
        if let Some(interceptor) = &self.interceptor {
            interceptor.finished(outcome.as_ref().err())?;
        }
        outcome
    }
}

/// An authorized request for a route that exists. Outside this crate, only the registry's `authorize` makes one for a
/// client.
pub struct Request {
    /// The user, the span and the interceptor of the request.
    pub context: RequestContext,
    /// The resource, in the version that the request names.
    pub served: Arc<ResourceInfo>,
    /// The namespace and the name of the object. The name is empty for a collection.
    pub key: ObjectKey,
    /// The subresource, or `None` for the object itself.
    pub subresource: Option<Subresource>,
    /// The verb for which the request was authorized, or `None` if the server derived this request from another.
    pub(crate) verb: Option<Verb>,
    /// The paths that the body gave as `[]` or `{}`. Decoding sets them for [`coracle_kinds::Write::empty_fields`].
    pub(crate) empty_fields: Mutex<Vec<String>>,
    warnings: Mutex<Vec<String>>,
}

impl Request {
    pub(crate) fn new(
        context: RequestContext,
        served: Arc<ResourceInfo>,
        key: ObjectKey,
        subresource: Option<Subresource>,
    ) -> Self {
        Self {
            context,
            served,
            key,
            subresource,
            verb: None,
            empty_fields: Mutex::default(),
            warnings: Mutex::default(),
        }
    }

    /// Finds the route that `target` names, and checks that it has this verb. The caller has authorized the request.
    pub(crate) fn resolve(catalog: &Catalog, context: RequestContext, verb: Verb, mut target: Target) -> Result<Self> {
        let served = catalog.snapshot().find(&target.resource).cloned().ok_or_else(no_such_route)?;
        let subresource = match target.subresource.as_str() {
            "" => None,
            name => {
                Some(served.kind.subresource(name).ok_or_else(|| no_such_subresource(&served.kind, &target))?.clone())
            }
        };
        let is_list_or_watch = matches!(verb, Verb::List | Verb::Watch);
        match (served.kind.namespaced, target.key.namespace.is_empty()) {
            (true, true) if target.key.name.is_empty() && !is_list_or_watch => return Err(method_not_allowed()),
            (true, true) if !is_list_or_watch => return Err(no_such_route()),
            (false, false) => return Err(no_such_route()),
            _ => {}
        }
        if !served.verbs(subresource.as_ref()).contains(&verb) {
            return Err(method_not_allowed());
        }
        if is_list_or_watch {
            target.key.name.clear();
        }
        let deprecation =
            served.definition.as_ref().and_then(|definition| definition.deprecation_warning(&target.resource.version));
        let request = Self { verb: Some(verb), ..Self::new(context, served, target.key, subresource) };
        deprecation.iter().for_each(|warning| request.warn(warning));
        request.kind().strategy.deprecation_warning().inspect(|warning| request.warn(warning));
        Ok(request)
    }

    /// A request that the server makes for itself, which needs no authorization.
    pub(crate) fn internal(catalog: &Catalog, verb: Verb, target: Target) -> Result<Self> {
        Self::resolve(catalog, RequestContext::internal(), verb, target)
    }

    /// Returns the kind in the version that the request names.
    pub fn kind(&self) -> &Kind {
        &self.served.kind
    }

    /// Returns the group, version and plural name of the resource.
    pub fn resource(&self) -> &ResourceId {
        &self.served.kind.resource
    }

    /// Returns the name of the subresource, or an empty string for the object itself.
    pub fn subresource_name(&self) -> &'static str {
        self.subresource.as_ref().map_or("", Subresource::name)
    }

    /// The part of the stored object that this request may change.
    pub fn part(&self) -> WriteTarget<'static> {
        match self.subresource {
            Some(Subresource::Fields(name)) => WriteTarget::Subresource(name),
            _ => WriteTarget::Main,
        }
    }

    /// Whether the body is the stored kind, and not a Scale, a Binding or the like.
    pub fn carries_object(&self) -> bool {
        matches!(self.subresource, None | Some(Subresource::Fields(_)))
    }

    /// Whether the request is for a streaming subresource, such as `exec`.
    pub fn is_stream(&self) -> bool {
        self.subresource.as_ref().is_some_and(Subresource::is_stream)
    }

    /// Returns the type of the request and response bodies.
    pub fn body_type(&self) -> BodyType<'_> {
        self.served.body_type(self.subresource.as_ref())
    }

    /// Whether the body gave the list or map at this path as `[]` or `{}`.
    pub fn sent_empty(&self, path: &str) -> bool {
        self.empty_fields.lock().iter().any(|field| field == path)
    }

    /// Tells the interceptor, if there is one, that the request needs a further permission.
    pub(crate) fn report_permission(&self, permission: ExtraPermission) {
        if let Some(interceptor) = &self.context.interceptor {
            interceptor.needs_permission(permission);
        }
    }

    /// Like [`Self::report_permission`], for a verb on a certificate signer.
    pub(crate) fn report_signer_permission(&self, verb: &'static str, name: &str) {
        let group = "certificates.k8s.io";
        self.report_permission(ExtraPermission {
            verb,
            group,
            resource: "signers",
            namespace: "",
            name,
            unless_held: None,
        });
    }

    /// Builds the 422 error for an object of the request's kind.
    pub fn invalid(&self, name: &str, causes: Vec<Cause>) -> Status {
        Status::invalid(&self.kind().stored_as.group, &self.kind().name, name, causes)
    }

    /// Adds a warning to the response, whether the request succeeds or not.
    pub fn warn(&self, warning: &str) {
        let warning: String =
            warning.chars().take(MAX_WARNING_CHARS).map(|c| if c.is_control() { ' ' } else { c }).collect();
        let mut warnings = self.warnings.lock();
        if !warning.is_empty() && warnings.len() < MAX_WARNINGS && !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    /// Removes and returns the warnings that have been added so far.
    pub fn take_warnings(&self) -> Vec<String> {
        std::mem::take(&mut self.warnings.lock())
    }
}

fn no_such_subresource(kind: &Kind, target: &Target) -> Status {
    if kind.custom { Status::not_found(&target.resource, &target.key.name) } else { no_such_route() }
}
