//! One request, followed from the front to its answer.
//!
//! The visit is task-local, so the registry's hooks take no argument for it and do nothing when controls are off.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use coracle_api::{Details, ObjectKey, Reason, Result, Status};
use coracle_json::Text;
use coracle_proto::v1::FaultEffect;
use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;

use super::fault::{Moment, Occasion};
use super::journal::Entry;
use super::{Controls, RecentWrite};
use crate::access::User;
use crate::catalog::Served;
use crate::registry::{Registry, Request, Target, Verb};

const COMPONENT_PREFIX: &str = "system:coracle:";
/// The user of a test's own cluster handle, and the program of the kit wherever it runs.
const KIT: (&str, &str) = ("coracle", "coracle-kit");
/// No valid name is longer, and what the controls keep of a request stays small.
const MAX_TEXT_BYTES: usize = 253;

tokio::task_local! {
    static VISIT: Arc<Visit>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Standing {
    Component,
    Kit,
    Outsider,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Client {
    pub(super) user: Text,
    pub(super) program: Text,
    pub(super) standing: Standing,
}

impl Client {
    fn new(user: &User, agent: &str) -> Self {
        let program = clipped(agent.split(['/', ' ']).next().unwrap_or_default());
        let standing = if user.name.starts_with(COMPONENT_PREFIX) {
            Standing::Component
        } else if user.is_privileged() && (user.name == KIT.0 || program == KIT.1) {
            Standing::Kit
        } else {
            Standing::Outsider
        };
        Self { user: clipped(&user.name), program, standing }
    }

    pub(super) fn is_called(&self, name: &str) -> bool {
        self.user == name || self.program == name
    }
}

pub(super) fn clipped(text: &str) -> Text {
    text[..text.floor_char_boundary(MAX_TEXT_BYTES)].into()
}

pub(crate) struct Visit {
    pub(super) controls: Arc<Controls>,
    pub(super) client: Arc<Client>,
    /// Unset for discovery, the control calls and whatever else is not about a resource.
    asked: OnceLock<(Verb, Target)>,
    served: OnceLock<Arc<Served>>,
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

pub(super) fn current() -> Option<Arc<Visit>> {
    VISIT.try_with(Arc::clone).ok()
}

impl Registry {
    /// [`Self::request`] for a client of either front, which a fault may delay or refuse.
    pub(crate) async fn receive(&self, user: Arc<User>, verb: Verb, target: Target) -> Result<Request> {
        crate::metrics::asked(self, verb, &target);
        crate::limits::admit(verb, &target)?;
        let Some(visit) = current() else { return self.request(user, verb, target) };
        let awaits_name = verb == Verb::Create && target.key.name.is_empty();
        *visit.progress.lock() = Progress { awaits_name, name: target.key.name.as_str().into(), ..Progress::default() };
        visit.asked.get_or_init(|| (verb, target.clone()));
        needs(verb, &target);
        let received = async {
            let request = self.request(user, verb, target)?;
            visit.served.get_or_init(|| request.served.clone());
            if visit.client.standing == Standing::Component {
                visit.controls.loading.admit(verb, request.resource())?;
            }
            if !awaits_name {
                visit.meet_faults().await?;
            }
            Ok(request)
        };
        received.await.inspect_err(|refusal: &Status| visit.record(refusal.code))
    }
}

/// Tells the name in the body of a create.
pub(crate) async fn named(name: &str) -> Result<()> {
    let Some(visit) = current().filter(|visit| std::mem::take(&mut visit.progress.lock().awaits_name)) else {
        return Ok(());
    };
    visit.progress.lock().name = name.into();
    visit.meet_faults().await
}

/// Tells of a permission that the client's request takes.
pub(crate) fn needs(verb: Verb, target: &Target) {
    if let Some(visit) = current().filter(|visit| visit.client.standing == Standing::Outsider) {
        visit.controls.journal.lock().need(&visit.client, verb, target);
    }
}

/// Tells of a write that changed something.
pub(crate) fn committed(served: &Served, key: &ObjectKey, is_new: bool) {
    let Some(visit) = current() else { return };
    // The server's own writes along the way, such as a quota's usage, are to other collections.
    let is_asked = visit.served.get().is_some_and(|own| own.collection == served.collection || !own.is_stored);
    let Some((verb, target)) = visit.asked.get().filter(|_| is_asked) else { return };
    visit.progress.lock().wrote = Some((key.name.as_str().into(), is_new));
    visit.controls.writes.lock().push(RecentWrite {
        at: Instant::now(),
        user: visit.client.user.as_str().into(),
        program: visit.client.program.as_str().into(),
        by_component: visit.client.standing == Standing::Component,
        verb: verb.name(),
        resource: target.resource.clone(),
        subresource: target.subresource.clone(),
        key: key.clone(),
    });
}

/// Takes a request's outcome, and gives what its client is to be told.
pub(crate) fn finish<T>(outcome: Result<T>) -> Result<T> {
    let Some(visit) = current() else { return outcome };
    let is_new = visit.progress.lock().wrote.as_ref().map(|(_, is_new)| *is_new);
    let outcome = match outcome {
        Ok(_) if is_new.is_some() && visit.strike(Moment::Committed).is_some() => {
            let message = "Timeout: the request did not complete in time, and may yet have been carried out";
            Err(Status::new(Reason::Timeout, message).with_details(Details::default()))
        }
        outcome => outcome,
    };
    visit.record(match &outcome {
        Err(error) => error.code,
        Ok(_) if is_new == Some(true) || matches!(visit.asked.get(), Some((Verb::Create, _))) => 201,
        Ok(_) => 200,
    });
    outcome
}

impl Visit {
    pub(crate) fn new(controls: &Arc<Controls>, user: &User, agent: &str) -> Self {
        let (controls, client) = (controls.clone(), Arc::new(Client::new(user, agent)));
        Self { controls, client, asked: OnceLock::new(), served: OnceLock::new(), progress: Mutex::default() }
    }

    pub(crate) fn attend<T: 'static>(self, answer: BoxFuture<'static, T>) -> BoxFuture<'static, T> {
        VISIT.scope(Arc::new(self), answer).boxed()
    }

    fn strike(&self, moment: Moment) -> Option<super::faults::Strike> {
        let ((verb, target), collection) = (self.asked.get()?, &self.served.get()?.collection);
        let mut progress = self.progress.lock();
        let (client, subresource, name) = (&*self.client, &target.subresource, &progress.name);
        let occasion = Occasion { moment, client, verb: *verb, collection, subresource, name };
        self.controls.faults.strike(&occasion).inspect(|strike| progress.fault = strike.effect)
    }

    async fn meet_faults(&self) -> Result<()> {
        let (Some(strike), Some((_, target))) = (self.strike(Moment::Arrived), self.asked.get()) else { return Ok(()) };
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
            _ => {
                strike.wait().await;
                Ok(())
            }
        }
    }

    /// The name that the request is about, or that a watch is pinned to.
    pub(super) fn name(&self) -> String {
        self.progress.lock().name.as_str().into()
    }

    /// Only the first code counts.
    fn record(&self, code: u16) {
        let Some((verb, target)) = self.asked.get().filter(|_| self.client.standing == Standing::Outsider) else {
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

impl Drop for Visit {
    /// A client that leaves gets no answer, and has still asked.
    fn drop(&mut self) {
        self.record(0);
    }
}
