//! Follows each request for the controls: it applies the faults, and fills in the journal and the recent writes.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use coracle_api::{Details, ObjectKey, Reason, Result, Revision, Status};
use coracle_json::Text;
use coracle_proto::v1::FaultEffect;
use coracle_registry::attributes::{Target, User, Verb};
use coracle_registry::request::{Delay, Interceptor, Request, RequestInterceptor, WatchStart, WatchStream};
use parking_lot::Mutex;

use crate::client::{Client, Standing, clipped};
use crate::controls::Controls;
use crate::fault::{FaultTarget, Stage};
use crate::faults::InjectedFault;
use crate::journal::Entry;
use crate::watch::{self, WatchSource};
use crate::writes::RecentWrite;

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

/// What the controls know of one request.
struct TrackedRequest {
    controls: Arc<Controls>,
    client: Arc<Client>,
    /// Unset for discovery, the control calls and whatever else is not about a resource.
    attributes: OnceLock<(Verb, Target)>,
    /// Set once the request is authorized.
    collection: OnceLock<Arc<str>>,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    /// A create is matched against faults only once its body has given a name.
    awaits_name: bool,
    /// By which faults know the object.
    name: Text,
    /// The name that was stored, and whether it is new.
    wrote: Option<(Text, bool)>,
    fault: FaultEffect,
    is_recorded: bool,
}

impl RequestInterceptor for TrackedRequest {
    fn before_authorization(&self, verb: Verb, target: &Target) {
        self.attributes.get_or_init(|| {
            let mut progress = self.progress.lock();
            progress.awaits_name = verb == Verb::Create && target.key.name.is_empty();
            progress.name = target.key.name.as_str().into();
            (verb, target.clone())
        });
        if self.client.standing == Standing::Outsider {
            self.controls.journal.lock().need(&self.client, verb, target);
        }
    }

    fn before_request(&self, request: &Request) -> Result<Option<Delay>> {
        self.collection.get_or_init(|| request.served.collection.clone());
        if let Some((verb, _)) = self.attributes.get().filter(|_| self.client.standing == Standing::Component) {
            self.controls.loading.admit(*verb, request.resource())?;
        }
        let awaits_name = self.progress.lock().awaits_name;
        if awaits_name { Ok(None) } else { self.apply_arrival_fault() }
    }

    fn before_create(&self, name: &str, _is_generated: bool) -> Result<Option<Delay>> {
        let mut progress = self.progress.lock();
        if !std::mem::take(&mut progress.awaits_name) {
            return Ok(None);
        }
        progress.name = name.into();
        drop(progress);
        self.apply_arrival_fault()
    }

    fn committed(&self, key: &ObjectKey, is_new: bool) {
        let Some((verb, target)) = self.attributes.get() else { return };
        self.progress.lock().wrote = Some((key.name.as_str().into(), is_new));
        self.controls.writes.lock().push(RecentWrite {
            at: Instant::now(),
            user: self.client.user.as_str().into(),
            program: self.client.program.as_str().into(),
            by_component: self.client.standing == Standing::Component,
            verb: verb.name(),
            resource: target.resource.clone(),
            subresource: target.subresource.clone(),
            key: key.clone(),
        });
    }

    fn wrap_watch(
        &self,
        start: WatchStart,
        events: WatchStream,
        store_revision: Box<dyn Fn() -> Revision + Send + Sync>,
    ) -> Result<WatchStream> {
        let Some(collection) = self.collection.get().filter(|_| self.client.standing != Standing::Kit) else {
            return Ok(events);
        };
        let pinned_name = self.progress.lock().name.as_str().into();
        let source = WatchSource { events, store_revision, pinned_name };
        watch::wrap_watch(self.controls.clone(), (self.client.clone(), collection.clone()), start, source)
    }

    fn finished(&self, error: Option<&Status>) -> Result<()> {
        if let Some(error) = error {
            self.record(error.code);
            return Ok(());
        }
        let is_new = self.progress.lock().wrote.as_ref().map(|(_, is_new)| *is_new);
        if is_new.is_some() && self.strike(Stage::Committed).is_some() {
            let message = "Timeout: the request did not complete in time, and may yet have been carried out";
            let lost_reply = Status::new(Reason::Timeout, message).with_details(Details::default());
            self.record(lost_reply.code);
            return Err(lost_reply);
        }
        let has_created = is_new == Some(true) || matches!(self.attributes.get(), Some((Verb::Create, _)));
        self.record(if has_created { 201 } else { 200 });
        Ok(())
    }
}

impl TrackedRequest {
    /// Applies the fault, if any, that matches a request for which nothing has been done yet.
    fn apply_arrival_fault(&self) -> Result<Option<Delay>> {
        let (Some(strike), Some((_, target))) = (self.strike(Stage::Arrived), self.attributes.get()) else {
            return Ok(None);
        };
        match strike.effect {
            FaultEffect::Conflict => {
                let why = "the object has been modified; an injected fault says so";
                Err(Status::conflict(&target.resource, &self.progress.lock().name, why))
            }
            FaultEffect::Throttle => {
                let retry_after_seconds = strike.duration.as_millis().div_ceil(1000).try_into().ok();
                Err(Status::new(Reason::TooManyRequests, "Too many requests: an injected fault says so")
                    .with_details(Details { retry_after_seconds, ..Details::default() }))
            }
            FaultEffect::ServerError => Err(Status::internal("an injected fault")),
            _ => Ok(Some(Box::pin(async move { strike.wait().await }))),
        }
    }

    fn strike(&self, stage: Stage) -> Option<InjectedFault> {
        let (verb, target) = self.attributes.get()?;
        let collection = self.collection.get()?;
        let mut progress = self.progress.lock();
        let (client, subresource, name) = (&*self.client, &target.subresource, &progress.name);
        let target = FaultTarget { stage, client, verb: *verb, collection, subresource, name };
        self.controls.faults.strike(&target).inspect(|strike| progress.fault = strike.effect)
    }

    /// Only the first code counts.
    fn record(&self, code: u16) {
        let Some((verb, target)) = self.attributes.get().filter(|_| self.client.standing == Standing::Outsider) else {
            return;
        };
        let mut progress = self.progress.lock();
        if std::mem::replace(&mut progress.is_recorded, true) {
            return;
        }
        let generated = progress.wrote.as_ref().filter(|_| *verb == Verb::Create).map(|(name, _)| name);
        self.controls.journal.lock().push(Entry {
            user: self.client.user.clone(),
            program: self.client.program.clone(),
            verb: *verb,
            group: clipped(&target.resource.group),
            resource: clipped(&target.resource.plural),
            subresource: clipped(&target.subresource),
            namespace: clipped(&target.key.namespace),
            name: clipped(generated.unwrap_or(&progress.name)),
            code,
            fault: progress.fault,
        });
    }
}

impl Drop for TrackedRequest {
    /// A client that leaves gets no answer, and has still asked.
    fn drop(&mut self) {
        self.record(0);
    }
}
