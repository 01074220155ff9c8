//! The one pipeline that every request for every kind goes through, from either front.
//!
//! A write is authorized, decoded, normalised, defaulted, tracked, admitted, prepared, validated and committed.

mod binding;
mod budget;
mod connect;
mod create;
mod decode;
mod delete;
mod device_access;
mod eviction;
mod history;
mod import;
mod network_policy;
mod options;
mod pacing;
mod parents;
mod quota;
mod read;
mod request;
mod scale;
mod service_addresses;
mod size;
mod stored;
mod update;
mod versions;
mod watch;

use std::sync::Arc;

use coracle_api::{Clock, Details, Reason, ResourceId, Result, Status};
use coracle_store::Store;
pub(crate) use create::{Created, generate_name};
pub(crate) use decode::Document;
pub(crate) use options::{DeleteOptions, FieldValidation, Preconditions, WriteOptions};
pub(crate) use read::{Listing, Selection, Version};
pub(crate) use request::{Request, Target, Verb};
pub(crate) use update::PatchType;
pub(crate) use watch::{Notice, Start, WatchOptions};

use crate::Config;
use crate::access::{Access, User};
use crate::admission::Admission;
use crate::catalog::Catalog;
use crate::component_status::ComponentStatuses;
use crate::control::Controls;
use crate::credentials::Credentials;
use crate::metrics::ServerMetrics;
use crate::node_streams::NodeStreams;
use crate::webhook::Webhooks;

/// The largest request body, and the largest stored object.
pub(crate) const MAX_BODY_BYTES: usize = 3 << 20;

pub(crate) const CLAIMS: ResourceId = ResourceId::of("", "v1", "persistentvolumeclaims");
pub(crate) const NAMESPACES: ResourceId = ResourceId::of("", "v1", "namespaces");
pub(crate) const NODES: ResourceId = ResourceId::of("", "v1", "nodes");
pub(crate) const PODS: ResourceId = ResourceId::of("", "v1", "pods");
pub(crate) const SERVICES: ResourceId = ResourceId::of("", "v1", "services");
pub(crate) const PRIORITY_CLASSES: ResourceId = ResourceId::of("scheduling.k8s.io", "v1", "priorityclasses");

pub(crate) struct Registry {
    pub(crate) config: Config,
    pub(crate) store: Store,
    pub(crate) catalog: Catalog,
    pub(crate) access: Access,
    pub(crate) clock: Clock,
    pub(crate) metrics: ServerMetrics,
    pub(crate) credentials: Credentials,
    pub(crate) webhooks: Webhooks,
    pub(crate) controls: Option<Arc<Controls>>,
    pub(crate) node_streams: Arc<NodeStreams>,
    pub(crate) admission: Admission,
    pub(crate) component_statuses: ComponentStatuses,
    quota_turns: quota::Turns,
    service_addresses: service_addresses::Allocator,
}

impl Registry {
    pub(crate) fn new(
        config: Config,
        store: Store,
        catalog: Catalog,
        access: Access,
        clock: Clock,
        credentials: Credentials,
    ) -> Self {
        let (admission, service_addresses) = (Admission::new(&config), service_addresses::Allocator::new(&config));
        let webhooks = Webhooks::new(&config);
        Self {
            controls: config.enable_controls.then(Arc::default),
            metrics: ServerMetrics::new(&store),
            config,
            store,
            catalog,
            access,
            clock,
            credentials,
            webhooks,
            node_streams: Arc::default(),
            admission,
            component_statuses: ComponentStatuses::default(),
            quota_turns: quota::Turns::default(),
            service_addresses,
        }
    }

    /// The only way to a [`Request`], and so to any object: checks that the user may, and that the route exists.
    pub(crate) fn request(&self, user: Arc<User>, verb: Verb, mut target: Target) -> Result<Request> {
        self.access.authorize(&user, verb, &target)?;
        // envtest waits for the default namespace and discards any error, but it reports that of its next request.
        if let Some(refusal) = &self.config.refusal
            && !user.is_component()
            && (verb, &target.resource) != (Verb::Get, &NAMESPACES)
        {
            return Err(Status::bad_request(refusal));
        }
        let served = self.catalog.snapshot().find(&target.resource).cloned().ok_or_else(no_such_route)?;
        let subresource = match target.subresource.as_str() {
            "" => None,
            name => {
                Some(served.kind.subresource(name).ok_or_else(|| no_such_subresource(&served.kind, &target))?.clone())
            }
        };
        let whole_cluster = matches!(verb, Verb::List | Verb::Watch);
        match (served.kind.namespaced, target.key.namespace.is_empty()) {
            (true, true) if target.key.name.is_empty() && !whole_cluster => return Err(method_not_allowed()),
            (true, true) if !whole_cluster => return Err(no_such_route()),
            (false, false) => return Err(no_such_route()),
            _ => {}
        }
        if !served.verbs(subresource.as_ref()).contains(&verb) {
            return Err(method_not_allowed());
        }
        if whole_cluster {
            target.key.name.clear();
        }
        let deprecation =
            served.definition.as_ref().and_then(|made| made.deprecation_warning(&target.resource.version));
        let request = Request::new(user, served, target.key, subresource);
        deprecation.iter().for_each(|warning| request.warn(warning));
        request.kind().strategy.deprecation_warning().inspect(|warning| request.warn(warning));
        self.component_statuses.record_call(&request.user);
        Ok(request)
    }

    /// A request that the server makes for itself.
    pub(crate) fn own_request(&self, verb: Verb, target: Target) -> Result<Request> {
        self.request(Arc::new(User::apiserver()), verb, target)
    }
}

pub(crate) fn no_such_route() -> Status {
    Status::new(Reason::NotFound, "the server could not find the requested resource").with_details(Details::default())
}

fn no_such_subresource(kind: &coracle_kinds::Kind, target: &Target) -> Status {
    match target.subresource.as_str() {
        _ if kind.custom => Status::not_found(&target.resource, &target.key.name),
        "attach" if target.resource == PODS => {
            Status::new(Reason::NotFound, "pods/attach is not served: use kubectl logs or kubectl exec")
        }
        _ => no_such_route(),
    }
}

pub(crate) fn method_not_allowed() -> Status {
    Status::new(Reason::MethodNotAllowed, "the server does not allow this method on the requested resource")
        .with_details(Details::default())
}

pub(crate) fn too_large() -> Status {
    Status::new(Reason::RequestEntityTooLarge, format_args!("Request entity too large: limit is {MAX_BODY_BYTES}"))
}

pub(crate) fn timed_out(limit: std::time::Duration) -> Status {
    let message = format!("Timeout: request did not complete within the allotted timeout of {limit:?}");
    Status::new(Reason::Timeout, message).with_details(Details::default())
}
