//! Events, written in the background and counted when they repeat.

use std::collections::HashMap;

use coracle_api::{Clock, ObjectKey, Reason, ResourceId, Result, Time};
use coracle_objects::ObjectReference;
use serde_json::json;
use tokio::sync::mpsc;

use crate::{Backoff, Client, Patch};

const EVENTS: ResourceId = ResourceId::of("", "v1", "events");
/// Events past this many unwritten ones are dropped: they must never hold up the work that they describe.
const BACKLOG: usize = 10_000;
/// At least this many distinct events are remembered for counting, and at most twice as many.
const REMEMBERED: usize = 2048;
const ATTEMPTS: usize = 10;
/// Leaves room in an event's name for a dot and 16 digits.
const LONGEST_SUBJECT: usize = 236;

#[derive(Clone, PartialEq, Eq, Hash)]
struct Event {
    subject: ObjectReference,
    r#type: &'static str,
    reason: String,
    message: String,
}

#[derive(Clone)]
pub struct Recorder {
    clock: Clock,
    backlog: mpsc::Sender<(Event, Time)>,
}

impl Recorder {
    pub(crate) fn start(client: Client, clock: Clock, component: &str, host: &str) -> Self {
        let (backlog, events) = mpsc::channel(BACKLOG);
        let (component, host) = (component.to_owned(), host.to_owned());
        let writer = Writer { client, component, host, recent: HashMap::new(), older: HashMap::new(), last_stamp: 0 };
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
        if self.backlog.try_send((event, self.clock.now())).is_err() {
            tracing::debug!("dropped an event: too many are waiting");
        }
    }
}

struct Writer {
    client: Client,
    component: String,
    host: String,
    /// Where each event is stored, and its count.
    recent: HashMap<Event, (ObjectKey, i32)>,
    older: HashMap<Event, (ObjectKey, i32)>,
    last_stamp: i128,
}

impl Writer {
    async fn run(mut self, mut events: mpsc::Receiver<(Event, Time)>) {
        while let Some((event, time)) = events.recv().await {
            let mut backoff = Backoff::default();
            for _ in 0..ATTEMPTS {
                let Err(error) = self.write(&event, time).await else { break };
                tracing::debug!(%error, reason = event.reason, "cannot record an event");
                if error.reason != Reason::ServiceUnavailable {
                    break;
                }
                if events.is_closed() {
                    return;
                }
                backoff.wait().await;
            }
        }
    }

    async fn write(&mut self, event: &Event, time: Time) -> Result<()> {
        let stored = match self.count_again(event, time).await? {
            Some(stored) => stored,
            None => (self.create(event, time).await?, 1),
        };
        if self.recent.len() >= REMEMBERED {
            self.older = std::mem::take(&mut self.recent);
        }
        self.recent.insert(event.clone(), stored);
        Ok(())
    }

    /// `None` if the event is new, or its stored copy has expired.
    async fn count_again(&self, event: &Event, time: Time) -> Result<Option<(ObjectKey, i32)>> {
        let Some((key, count)) = self.recent.get(event).or_else(|| self.older.get(event)) else { return Ok(None) };
        let count = count.saturating_add(1);
        match self.client.patch(&EVENTS, key, Patch::merge(json!({"count": count, "lastTimestamp": time}))).await {
            Err(error) if error.is_not_found() => Ok(None),
            patched => Ok(Some((patched?.key, count))),
        }
    }

    async fn create(&mut self, event: &Event, time: Time) -> Result<ObjectKey> {
        // Names rise strictly, because kubectl shows the events of one second in the order of their names.
        self.last_stamp = time.0.as_nanosecond().max(self.last_stamp + 1);
        let subject = &event.subject;
        let stem: String = subject.name.chars().take(LONGEST_SUBJECT).collect();
        let object = json!({
            "metadata": {"name": format!("{}.{:x}", stem.trim_end_matches(['-', '.']), self.last_stamp)},
            "involvedObject": subject,
            "type": event.r#type,
            "reason": event.reason,
            "message": event.message,
            "count": 1,
            "firstTimestamp": time,
            "lastTimestamp": time,
            "source": {"component": self.component, "host": self.host},
            "reportingComponent": self.component,
            "reportingInstance": self.host,
        });
        let namespace = if subject.namespace.is_empty() { "default" } else { &subject.namespace };
        Ok(self.client.create(&EVENTS, namespace, &object).await?.key)
    }
}
