//! Writes Events in the background. An event that repeats raises the count of the stored one.

mod correlator;

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use coracle_api::{Clock, ObjectKey, Reason, ResourceId, Result, Time};
use coracle_objects::ObjectReference;
use futures::future::join_all;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::json;
use tokio::sync::mpsc;

use self::correlator::{Correlator, StoredEvent};
use crate::backoff::Backoff;
use crate::client::{Client, to_json};
use crate::patch::Patch;

const EVENTS: ResourceId = ResourceId::of("", "v1", "events");
/// Further events are dropped, because recording must never hold up the work that it describes.
const MAX_QUEUED_EVENTS: usize = 10_000;
/// This many events are written at once. Written one at a time, they would fall behind the scheduler's bindings.
const MAX_BATCH_SIZE: usize = 128;
const MAX_ATTEMPTS: usize = 10;
/// Leaves room in an event's name for a dot and 16 digits.
const MAX_NAME_PREFIX_BYTES: usize = 236;

#[derive(Hash)]
struct Event {
    involved_object: ObjectReference,
    r#type: &'static str,
    reason: String,
    message: String,
}

impl Event {
    fn key(&self, name_suffix: u64) -> ObjectKey {
        let ObjectReference { namespace, name, .. } = &self.involved_object;
        let prefix = name[..name.floor_char_boundary(MAX_NAME_PREFIX_BYTES)].trim_end_matches(['-', '.']);
        ObjectKey::new(if namespace.is_empty() { "default" } else { namespace }, format!("{prefix}.{name_suffix:x}"))
    }
}

/// An event and its time. It is boxed, because a channel allocates room for dozens of items at once.
type Occurrence = Box<(Event, Time)>;

/// Records Events for one component. Recording never waits and never fails, so events can be lost.
#[derive(Clone)]
pub struct EventRecorder {
    clock: Clock,
    queue: mpsc::Sender<Occurrence>,
}

impl EventRecorder {
    pub(crate) fn start(client: Client, clock: Clock, component: &str, host: &str) -> Self {
        let (queue, events) = mpsc::channel(MAX_QUEUED_EVENTS);
        let writer = EventWriter {
            client,
            component: component.to_owned(),
            host: host.to_owned(),
            correlator: Mutex::default(),
        };
        tokio::spawn(writer.run(events));
        Self { clock, queue }
    }

    /// Records an event of type Normal.
    pub fn normal(&self, involved_object: ObjectReference, reason: &str, message: impl Into<String>) {
        self.record(Event { involved_object, r#type: "Normal", reason: reason.to_owned(), message: message.into() });
    }

    /// Records an event of type Warning.
    pub fn warning(&self, involved_object: ObjectReference, reason: &str, message: impl Into<String>) {
        self.record(Event { involved_object, r#type: "Warning", reason: reason.to_owned(), message: message.into() });
    }

    fn record(&self, event: Event) {
        if self.queue.try_send(Box::new((event, self.clock.now()))).is_err() {
            tracing::debug!("dropped an event: too many are waiting");
        }
    }
}

struct EventWriter {
    client: Client,
    component: String,
    host: String,
    correlator: Mutex<Correlator>,
}

impl EventWriter {
    /// Writes batches of events. Those about one object are written in order, and different objects concurrently.
    async fn run(self, mut queue: mpsc::Receiver<Occurrence>) {
        let mut batch = Vec::new();
        while queue.recv_many(&mut batch, MAX_BATCH_SIZE).await > 0 {
            let mut by_object = BTreeMap::<_, Vec<_>>::new();
            for occurrence in &batch {
                by_object.entry(&occurrence.0.involved_object.name).or_default().push(&**occurrence);
            }
            let writes: Vec<_> = by_object.values().map(|occurrences| self.write_all(occurrences, &queue)).collect();
            if join_all(writes).await.iter().any(ControlFlow::is_break) {
                return;
            }
            batch.clear();
        }
    }

    /// Writes events in order. Breaks if the server is unavailable and the component has stopped.
    async fn write_all(&self, occurrences: &[&(Event, Time)], queue: &mpsc::Receiver<Occurrence>) -> ControlFlow<()> {
        for (event, time) in occurrences {
            let mut backoff = Backoff::default();
            for _ in 0..MAX_ATTEMPTS {
                let Err(error) = self.write(event, *time).await else { break };
                tracing::debug!(error = error.to_string(), reason = event.reason, "cannot record an event");
                if error.reason != Reason::ServiceUnavailable {
                    break;
                }
                if queue.is_closed() {
                    return ControlFlow::Break(());
                }
                backoff.wait().await;
            }
        }
        ControlFlow::Continue(())
    }

    async fn write(&self, event: &Event, time: Time) -> Result<()> {
        let stored = match self.increment_count(event, time).await? {
            Some(stored) => stored,
            None => self.create(event, time).await?,
        };
        self.correlator.lock().remember(event, stored, time);
        Ok(())
    }

    /// Counts a repeated event. Returns `None` if the event is new, or if its stored copy has expired.
    async fn increment_count(&self, event: &Event, time: Time) -> Result<Option<StoredEvent>> {
        let Some(StoredEvent { name_suffix, count }) = self.correlator.lock().get(event) else { return Ok(None) };
        let count = count.saturating_add(1);
        let patch = Patch::merge(json!({"count": count, "lastTimestamp": time}));
        match self.client.patch(&EVENTS, &event.key(name_suffix), patch).await {
            Err(error) if error.is_not_found() => Ok(None),
            patched => patched.map(|_| Some(StoredEvent { name_suffix, count })),
        }
    }

    async fn create(&self, event: &Event, time: Time) -> Result<StoredEvent> {
        let name_suffix = self.correlator.lock().next_name_suffix(time);
        let key = event.key(name_suffix);
        let component = &*self.component;
        let host = &*self.host;
        let object = NewEvent {
            count: 1,
            first_timestamp: time,
            involved_object: &event.involved_object,
            last_timestamp: time,
            message: &event.message,
            metadata: BTreeMap::from([("name", &*key.name)]),
            reason: &event.reason,
            reporting_component: component,
            reporting_instance: host,
            source: BTreeMap::from([("component", component), ("host", host)]),
            r#type: event.r#type,
        };
        let created = self.client.create_from_json(&EVENTS, ObjectKey::new(&key.namespace, ""), "", to_json(&object));
        created.await.map(|_| StoredEvent { name_suffix, count: 1 })
    }
}

/// The body of a new Event. Most writes in a cluster are these, so they are serialized without building a JSON tree.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct NewEvent<'a> {
    count: i32,
    first_timestamp: Time,
    involved_object: &'a ObjectReference,
    last_timestamp: Time,
    message: &'a str,
    metadata: BTreeMap<&'a str, &'a str>,
    reason: &'a str,
    reporting_component: &'a str,
    reporting_instance: &'a str,
    source: BTreeMap<&'a str, &'a str>,
    r#type: &'a str,
}
