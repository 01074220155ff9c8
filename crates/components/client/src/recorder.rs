//! Events, written in the background and counted when they repeat.

mod tally;

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use coracle_api::{Clock, ObjectKey, Reason, ResourceId, Result, Time};
use coracle_objects::ObjectReference;
use futures::future::join_all;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::json;
use tokio::sync::mpsc;

use self::tally::{Stored, Tally};
use crate::client::text;
use crate::{Backoff, Client, Patch};

const EVENTS: ResourceId = ResourceId::of("", "v1", "events");
/// Events past this many unwritten ones are dropped: they must never hold up the work that they describe.
const BACKLOG: usize = 10_000;
/// Up to this many are written at once. One at a time, they would fall behind the bindings that they tell of.
const BATCH: usize = 128;
const ATTEMPTS: usize = 10;
/// Leaves room in an event's name for a dot and 16 digits.
const LONGEST_SUBJECT: usize = 236;

#[derive(Hash)]
struct Event {
    subject: ObjectReference,
    r#type: &'static str,
    reason: String,
    message: String,
}

impl Event {
    fn key(&self, stamp: u64) -> ObjectKey {
        let ObjectReference { namespace, name, .. } = &self.subject;
        let stem = name[..name.floor_char_boundary(LONGEST_SUBJECT)].trim_end_matches(['-', '.']);
        ObjectKey::new(if namespace.is_empty() { "default" } else { namespace }, format!("{stem}.{stamp:x}"))
    }
}

/// Boxed, because a channel keeps room for dozens.
type Sighting = Box<(Event, Time)>;

#[derive(Clone)]
pub struct Recorder {
    clock: Clock,
    backlog: mpsc::Sender<Sighting>,
}

impl Recorder {
    pub(crate) fn start(client: Client, clock: Clock, component: &str, host: &str) -> Self {
        let (backlog, events) = mpsc::channel(BACKLOG);
        let (component, host) = (component.to_owned(), host.to_owned());
        let writer = Writer { client, component, host, tally: Mutex::default() };
        tokio::spawn(writer.run(events));
        Self { clock, backlog }
    }

    pub fn normal(&self, subject: ObjectReference, reason: &str, message: impl Into<String>) {
        self.record(Event { subject, r#type: "Normal", reason: reason.to_owned(), message: message.into() });
    }

    pub fn warning(&self, subject: ObjectReference, reason: &str, message: impl Into<String>) {
        self.record(Event { subject, r#type: "Warning", reason: reason.to_owned(), message: message.into() });
    }

    fn record(&self, event: Event) {
        if self.backlog.try_send(Box::new((event, self.clock.now()))).is_err() {
            tracing::debug!("dropped an event: too many are waiting");
        }
    }
}

struct Writer {
    client: Client,
    component: String,
    host: String,
    tally: Mutex<Tally>,
}

impl Writer {
    /// The events about one object are written in order.
    async fn run(self, mut backlog: mpsc::Receiver<Sighting>) {
        let mut batch = Vec::new();
        while backlog.recv_many(&mut batch, BATCH).await > 0 {
            let mut by_subject = BTreeMap::<_, Vec<_>>::new();
            for sighting in &batch {
                by_subject.entry(&sighting.0.subject.name).or_default().push(&**sighting);
            }
            let writes: Vec<_> = by_subject.values().map(|sightings| self.write_all(sightings, &backlog)).collect();
            if join_all(writes).await.iter().any(ControlFlow::is_break) {
                return;
            }
            batch.clear();
        }
    }

    /// Breaks if the server is away and the component has stopped.
    async fn write_all(&self, sightings: &[&(Event, Time)], backlog: &mpsc::Receiver<Sighting>) -> ControlFlow<()> {
        for (event, time) in sightings {
            let mut backoff = Backoff::default();
            for _ in 0..ATTEMPTS {
                let Err(error) = self.write(event, *time).await else { break };
                tracing::debug!(error = error.to_string(), reason = event.reason, "cannot record an event");
                if error.reason != Reason::ServiceUnavailable {
                    break;
                }
                if backlog.is_closed() {
                    return ControlFlow::Break(());
                }
                backoff.wait().await;
            }
        }
        ControlFlow::Continue(())
    }

    async fn write(&self, event: &Event, time: Time) -> Result<()> {
        let stored = match self.count_again(event, time).await? {
            Some(stored) => stored,
            None => self.create(event, time).await?,
        };
        self.tally.lock().note(event, stored, time);
        Ok(())
    }

    /// `None` if the event is new, or its stored copy has expired.
    async fn count_again(&self, event: &Event, time: Time) -> Result<Option<Stored>> {
        let Some(Stored { stamp, count }) = self.tally.lock().get(event) else { return Ok(None) };
        let count = count.saturating_add(1);
        let patch = Patch::merge(json!({"count": count, "lastTimestamp": time}));
        match self.client.patch(&EVENTS, &event.key(stamp), patch).await {
            Err(error) if error.is_not_found() => Ok(None),
            patched => patched.map(|_| Some(Stored { stamp, count })),
        }
    }

    async fn create(&self, event: &Event, time: Time) -> Result<Stored> {
        let stamp = self.tally.lock().stamp(time);
        let key = event.key(stamp);
        let (component, host) = (&*self.component, &*self.host);
        let object = Fresh {
            count: 1,
            first_timestamp: time,
            involved_object: &event.subject,
            last_timestamp: time,
            message: &event.message,
            metadata: BTreeMap::from([("name", &*key.name)]),
            reason: &event.reason,
            reporting_component: component,
            reporting_instance: host,
            source: BTreeMap::from([("component", component), ("host", host)]),
            r#type: event.r#type,
        };
        let created = self.client.post(&EVENTS, ObjectKey::new(&key.namespace, ""), "", text(&object));
        created.await.map(|_| Stored { stamp, count: 1 })
    }
}

/// An event as it is first sent. Most writes in a cluster are these, so they go without a tree of JSON.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Fresh<'a> {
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
