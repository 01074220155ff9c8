//! Intercepts each request in order to inject faults, and to record it in the journal and the recent writes.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use coracle_api::{Clock, Details, ObjectKey, Reason, Result, Revision, Status};
use coracle_json::Text;
use coracle_proto::v1::FaultEffect;
use coracle_registry::attributes::{Target, User, Verb};
use coracle_registry::request::{
    Delay, ExtraPermission, Interceptor, Request, RequestInterceptor, WatchStart, WatchStream,
};
use parking_lot::Mutex;

use crate::activity::InFlightRequest;
use crate::client::{Client, ClientKind, truncate_name};
use crate::controls::Controls;
use crate::fault::{FaultTarget, Stage};
use crate::injector::InjectedFault;
use crate::journal::Entry;
use crate::recent_writes::{KeptWrite, is_heartbeat};
use crate::watch::{self, WatchSource};

/// The journal keeps this much of an error's message.
const MAX_MESSAGE_BYTES: usize = 500;

impl Interceptor for Controls {
    fn intercept(self: Arc<Self>, user: &User, user_agent: &str) -> Arc<dyn RequestInterceptor> {
        let client = Arc::new(Client::new(user, user_agent));
        Arc::new(TrackedRequest {
            controls: self,
            client,
            attributes: OnceLock::new(),
            collection: OnceLock::new(),
            progress: Mutex::default(),
        })
    }
}

/// The state that the controls keep for one request.
struct TrackedRequest {
    controls: Arc<Controls>,
    client: Arc<Client>,
    /// The verb and the target. They stay unset for a request that is not about a resource, such as discovery.
    attributes: OnceLock<(Verb, Arc<Target>)>,
    /// The collection that stores the resource. It is set once the request is authorized.
    collection: OnceLock<Arc<str>>,
    progress: Mutex<Progress>,
}

/// The part of a [`TrackedRequest`] that changes while the request is served.
#[derive(Default)]
struct Progress {
    /// A create is matched against faults only once its body has given a name.
    awaits_name: bool,
    /// The name that faults are matched against. For a create with only a `generateName`, it is that prefix.
    name: Text,
    /// Whether the request creates an object under a name that the client has chosen.
    is_named_create: bool,
    /// Counts an external client's request as in flight, until it is answered.
    in_flight: Option<InFlightRequest>,
    /// The name of the object that the request has stored, and whether that object is new.
    committed: Option<(Text, bool)>,
    fault: FaultEffect,
    /// Whether the request is in the journal already.
    is_recorded: bool,
}

impl RequestInterceptor for TrackedRequest {
    fn before_authorization(&self, verb: Verb, target: &Target) {
        self.attributes.get_or_init(|| {
            let mut progress = self.progress.lock();
            progress.awaits_name = verb == Verb::Create && target.key.name.is_empty();
            progress.name = target.key.name.as_str().into();
            if self.client.kind == ClientKind::External {
                progress.in_flight = self.controls.activity.begin(target);
            }
            (verb, Arc::new(target.clone()))
        });
        if self.client.kind == ClientKind::External {
            self.controls.journal.lock().record_permission(&self.client, verb, target);
        }
    }

    fn before_request(&self, request: &Request) -> Result<Option<Delay>> {
        self.collection.get_or_init(|| request.served.collection.clone());
        if let Some((verb, _)) = self.attributes.get().filter(|_| self.client.kind == ClientKind::Component) {
            self.controls.restore_barrier.check_request(*verb, request.resource())?;
        }
        let awaits_name = self.progress.lock().awaits_name;
        if awaits_name { Ok(None) } else { self.apply_request_fault() }
    }

    fn before_create(&self, name: &str, is_generated: bool) -> Result<Option<Delay>> {
        let mut progress = self.progress.lock();
        if !std::mem::take(&mut progress.awaits_name) {
            return Ok(None);
        }
        progress.name = name.into();
        progress.is_named_create = !is_generated;
        drop(progress);
        self.apply_request_fault()
    }

    fn needs_permission(&self, permission: ExtraPermission<'_>) {
        if self.client.kind == ClientKind::External {
            self.controls.journal.lock().record_extra_permission(&self.client, permission);
        }
    }

    fn committed(&self, key: &ObjectKey, is_new: bool) {
        let Some((verb, target)) = self.attributes.get() else { return };
        self.progress.lock().committed = Some((key.name.as_str().into(), is_new));
        let by_component = self.client.kind == ClientKind::Component;
        if is_heartbeat(target, by_component) {
            return;
        }
        self.controls.recent_writes.lock().push(KeptWrite {
            at: Instant::now(),
            client: self.client.clone(),
            verb: *verb,
            target: target.clone(),
            name: key.name.as_str().into(),
        });
    }

    fn wrap_watch(
        &self,
        start: WatchStart,
        events: WatchStream,
        store_revision: Box<dyn Fn() -> Revision + Send + Sync>,
    ) -> Result<WatchStream> {
        let Some(collection) = self.collection.get().filter(|_| self.client.kind != ClientKind::Kit) else {
            return Ok(events);
        };
        let selected_name = self.progress.lock().name.as_str().into();
        let source = WatchSource { events, store_revision, selected_name };
        watch::wrap_watch(self.controls.clone(), (self.client.clone(), collection.clone()), start, source)
    }

    fn finished(&self, error: Option<&Status>) -> Result<()> {
        if let Some(error) = error {
            self.record(error.code, &error.message);
            return Ok(());
        }
        let is_new = self.progress.lock().committed.as_ref().map(|(_, is_new)| *is_new);
        if is_new.is_some() && self.try_inject(Stage::Committed).is_some() {
            let lost_reply = coracle_registry::errors::lost_reply();
            self.record(lost_reply.code, &lost_reply.message);
            return Err(lost_reply);
        }
        let has_created = is_new == Some(true) || matches!(self.attributes.get(), Some((Verb::Create, _)));
        self.record(if has_created { 201 } else { 200 }, "");
        Ok(())
    }
}

impl TrackedRequest {
    /// Applies the fault, if any, that matches a request for which nothing has been done yet.
    fn apply_request_fault(&self) -> Result<Option<Delay>> {
        let (Some(fault), Some((_, target))) = (self.try_inject(Stage::Authorized), self.attributes.get()) else {
            return Ok(None);
        };
        match fault.effect {
            FaultEffect::Conflict => {
                let message = "the object has been modified; an injected fault says so";
                Err(Status::conflict(&target.resource, &self.progress.lock().name, message))
            }
            FaultEffect::Throttle => {
                let retry_after_seconds = fault.duration.as_millis().div_ceil(1000).try_into().ok();
                Err(Status::new(Reason::TooManyRequests, "Too many requests: an injected fault says so")
                    .with_details(Details { retry_after_seconds, ..Details::default() }))
            }
            FaultEffect::ServerError => Err(Status::internal("an injected fault")),
            _ => Ok(Some(Box::pin(async move { fault.wait().await }))),
        }
    }

    /// Returns the fault to inject at `stage`, if there is one, and notes its effect for the journal.
    fn try_inject(&self, stage: Stage) -> Option<InjectedFault> {
        let (verb, target) = self.attributes.get()?;
        let collection = self.collection.get()?;
        let mut progress = self.progress.lock();
        let subresource = &target.subresource;
        let target =
            FaultTarget { stage, client: &self.client, verb: *verb, collection, subresource, name: &progress.name };
        self.controls.faults.try_inject(&target).inspect(|fault| progress.fault = fault.effect)
    }

    /// Adds an external client's request to the journal with the HTTP status `code`. Only the first call has an effect.
    fn record(&self, code: u16, message: &str) {
        let Some((verb, target)) = self.attributes.get().filter(|_| self.client.kind == ClientKind::External) else {
            return;
        };
        let mut progress = self.progress.lock();
        if std::mem::replace(&mut progress.is_recorded, true) {
            return;
        }
        progress.in_flight = None;
        let created_name = progress.committed.as_ref().filter(|_| *verb == Verb::Create).map(|(name, _)| name);
        // The error for an invalid Secret may quote its data.
        let message = if target.resource.plural == "secrets" && matches!(code, 400 | 422 | 500) { "" } else { message };
        let mut journal = self.controls.journal.lock();
        if progress.is_named_create && (progress.committed.is_some() || code == 409) {
            journal.record_named_create(&self.client, target);
        }
        journal.push(Entry {
            user: self.client.user.clone(),
            program: self.client.program.clone(),
            verb: *verb,
            group: truncate_name(&target.resource.group),
            resource: truncate_name(&target.resource.plural),
            subresource: truncate_name(&target.subresource),
            namespace: truncate_name(&target.key.namespace),
            name: truncate_name(created_name.unwrap_or(&progress.name)),
            code,
            fault: progress.fault,
            time: self.controls.clock.get().map(Clock::now).unwrap_or_default(),
            message: message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)].into(),
        });
    }
}

impl Drop for TrackedRequest {
    /// Records the code 0 for a request whose client disconnected before the response.
    fn drop(&mut self) {
        self.record(0, "");
    }
}
