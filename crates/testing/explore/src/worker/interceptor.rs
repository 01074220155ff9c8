//! Follows the controller's requests inside the API server, and injects the trial's fault into one of them.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use coracle_api::{ObjectKey, Result, Revision, Status};
use coracle_registry::attributes::{Target, User, Verb};
use coracle_registry::catalog::ResourceInfo;
use coracle_registry::errors::lost_reply;
use coracle_registry::request::{Delay, Interceptor, Request, RequestInterceptor, WatchEvent, WatchStart, WatchStream};
use coracle_registry::storage::Reader;
use futures::StreamExt;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::leader_election::{Lock, has_leader_annotation};
use super::observer::{is_tracked, kind_name, read_object};
use super::tracker::Tracker;
use crate::baseline::Baseline;
use crate::record::{RequestRecord, TimelineEvent};
use crate::state::{ObjectId, object_id, observed_id};
use crate::trial::WriteFault;

/// What the run and the server's requests share.
pub(super) struct Shared {
    pub(super) tracker: Mutex<Tracker>,
    pub(super) baseline: Baseline,
    /// The kinds whose watch events the controller does not get for now.
    pub(super) held_kinds: watch::Sender<BTreeSet<String>>,
    /// Set once the server runs, which is before the controller starts.
    pub(super) reader: OnceLock<Reader>,
}

/// Takes over the requests of the controller's user, and leaves all others to the cluster's own interceptor.
pub(super) struct ControllerInterceptor {
    pub(super) shared: Arc<Shared>,
    /// Set before the controller starts.
    pub(super) user: Arc<OnceLock<String>>,
    pub(super) others: Arc<dyn Interceptor>,
}

impl Interceptor for ControllerInterceptor {
    fn intercept(self: Arc<Self>, user: &User, user_agent: &str) -> Arc<dyn RequestInterceptor> {
        if Some(&user.name) != self.user.get() {
            return self.others.clone().intercept(user, user_agent);
        }
        self.shared.tracker.lock().is_connected = true;
        Arc::new(ControllerRequest { shared: self.shared.clone(), progress: Mutex::default() })
    }
}

struct ControllerRequest {
    shared: Arc<Shared>,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    /// Unset for discovery, and once the request is recorded.
    record: Option<RequestRecord>,
    verb: Option<Verb>,
    /// Set once the request is authorized.
    served: Option<Arc<ResourceInfo>>,
    key: ObjectKey,
    revision_before: Revision,
    /// The fault that was injected at the commit.
    fault: Option<WriteFault>,
}

impl RequestInterceptor for ControllerRequest {
    fn before_authorization(&self, verb: Verb, target: &Target) {
        let mut progress = self.progress.lock();
        if progress.verb.is_some() {
            return;
        }
        let verb_name = [verb.name(), &target.subresource].join("/").trim_end_matches('/').to_owned();
        // A request that is refused has no kind yet, and is shown with its resource.
        let object = object_id(&target.resource.plural, &target.key.namespace, &target.key.name);
        let step = self.shared.tracker.lock().step;
        progress.record =
            Some(RequestRecord { step, verb: verb_name, object, code: 0, committed: false, created: false });
        progress.verb = Some(verb);
        progress.key = target.key.clone();
    }

    fn before_request(&self, request: &Request) -> Result<Option<Delay>> {
        let mut progress = self.progress.lock();
        progress.served = Some(request.served.clone());
        progress.revision_before = self.shared.reader.get().map(Reader::revision).unwrap_or_default();
        let stored = self.stored(&request.served, &request.key);
        if !is_tracked(&request.served) || stored.as_ref().is_some_and(has_leader_annotation) {
            progress.record = None;
            return Ok(None);
        }
        let kind = kind_name(&request.served);
        let id = match stored {
            Some(object) => observed_id(&kind, &object),
            None => object_id(&kind, &request.key.namespace, &request.key.name),
        };
        match progress.verb {
            Some(Verb::Create) if request.key.name.is_empty() => Ok(None),
            _ => self.identified(&mut progress, id),
        }
    }

    fn before_create(&self, name: &str, is_generated: bool) -> Result<Option<Delay>> {
        let mut progress = self.progress.lock();
        let Some(served) = progress.served.as_ref().filter(|_| progress.key.name.is_empty()) else { return Ok(None) };
        let name = if is_generated { format!("{name}*") } else { name.to_owned() };
        let id = object_id(&kind_name(served), &progress.key.namespace, &name);
        self.identified(&mut progress, id)
    }

    fn stale_list_revision(&self) -> Option<Revision> {
        let served = self.progress.lock().served.clone()?;
        let mut tracker = self.shared.tracker.lock();
        tracker.accepts_stale_lists = true;
        let revision = tracker.stale_revision?;
        tracker.has_served_stale_list = true;
        self.shared.held_kinds.send_if_modified(|kinds| kinds.insert(kind_name(&served)));
        Some(revision)
    }

    fn committed(&self, key: &ObjectKey, is_new: bool) {
        let progress = &mut *self.progress.lock();
        let Some(served) = &progress.served else { return };
        let lock = self.stored(served, key).and_then(|object| Lock::of(&object, is_new));
        let mut tracker = self.shared.tracker.lock();
        if let Some(lock) = lock {
            tracker.locks.entry((served.kind.resource.clone(), key.clone())).or_insert(lock);
            progress.record = None;
        }
        let Some(record) = &mut progress.record else { return };
        if progress.verb == Some(Verb::DeleteCollection) {
            tracker.written.insert(self.shared.baseline.canonical_id(&object_id(
                &kind_name(served),
                &key.namespace,
                &key.name,
            )));
        }
        if std::mem::replace(&mut record.committed, true) {
            return;
        }
        record.created = is_new;
        if record.is_delete() {
            tracker.revisions_before_deletes.entry(record.step).or_default().push(progress.revision_before);
        }
        let id = self.shared.baseline.canonical_id(&record.object);
        progress.fault = tracker.take_fault([WriteFault::Crash, WriteFault::LoseReply], &record.verb, &id);
        // The signal is sent before the reply, so the controller never learns of this write.
        if let (Some(WriteFault::Crash), Some(switch)) = (progress.fault, &tracker.kill_switch) {
            switch.kill();
        }
    }

    fn wrap_watch(
        &self,
        _: WatchStart,
        events: WatchStream,
        _: Box<dyn Fn() -> Revision + Send + Sync>,
    ) -> Result<WatchStream> {
        let Some(kind) = self.progress.lock().served.as_deref().map(kind_name) else { return Ok(events) };
        self.shared.tracker.lock().watches.insert(kind.clone());
        let held_kinds = self.shared.held_kinds.subscribe();
        let delayed = events.then(move |event| {
            let mut held_kinds = held_kinds.clone();
            let kind = kind.clone();
            async move {
                // What exists at the start of a watch is a list, which Kubernetes would not delay.
                if matches!(event, Ok(WatchEvent::Change(..) | WatchEvent::Bookmark(_))) {
                    drop(held_kinds.wait_for(|kinds| !kinds.contains(&kind)).await);
                }
                event
            }
        });
        Ok(delayed.boxed())
    }

    fn finished(&self, error: Option<&Status>) -> Result<()> {
        let fault = self.progress.lock().fault;
        let lost_reply = (fault == Some(WriteFault::LoseReply)).then(lost_reply);
        self.record(lost_reply.as_ref().or(error).map_or(200, |status| status.code));
        lost_reply.map_or(Ok(()), Err)
    }
}

impl ControllerRequest {
    fn stored(&self, served: &ResourceInfo, key: &ObjectKey) -> Option<serde_json::Value> {
        Some(read_object(&self.shared.reader.get()?.get(&served.collection, key)?.body.bytes()))
    }

    /// The request's object is known, and nothing has been done yet.
    fn identified(&self, progress: &mut Progress, id: ObjectId) -> Result<Option<Delay>> {
        let Some(record) = &mut progress.record else { return Ok(None) };
        let canonical_id = self.shared.baseline.canonical_id(&id);
        record.object = id;
        let mut tracker = self.shared.tracker.lock();
        match tracker.take_fault([WriteFault::Fail, WriteFault::HoldEvents], &record.verb, &canonical_id) {
            Some(WriteFault::Fail) => {
                tracker.record(TimelineEvent::Disturbance("failed the next write".to_owned()));
                Err(Status::internal("coracle explore has failed this write"))
            }
            Some(_) => {
                let kind = crate::state::kind_of(&canonical_id).to_owned();
                tracker.record(TimelineEvent::Disturbance(format!("began to hold back the events of {kind}")));
                self.shared.held_kinds.send_if_modified(|kinds| kinds.insert(kind));
                Ok(None)
            }
            None => Ok(None),
        }
    }

    /// Only the first call counts.
    fn record(&self, code: u16) {
        let mut progress = self.progress.lock();
        let Some(mut record) = progress.record.take() else { return };
        record.code = match code {
            _ if progress.fault == Some(WriteFault::Crash) => 0,
            200 if record.created => 201,
            code => code,
        };
        let mut tracker = self.shared.tracker.lock();
        let id = self.shared.baseline.canonical_id(&record.object);
        tracker.record_request(record, id);
        if progress.fault == Some(WriteFault::LoseReply) {
            tracker.record(TimelineEvent::Disturbance("stored that write, and lost its reply".to_owned()));
        }
    }
}

impl Drop for ControllerRequest {
    /// A controller that is killed gets no answer, and has still asked.
    fn drop(&mut self) {
        self.record(0);
    }
}
