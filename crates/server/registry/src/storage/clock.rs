//! Persists the offset of the cluster's clock, so that the clock does not go back after a restart. Otherwise stored
//! timestamps would lie in the future, and controllers would wait for them.

use std::time::Duration;

use coracle_api::{Clock, Jump, Time};
use coracle_json::Value;
use serde::{Deserialize, Serialize};

use super::state;
use crate::object::{Metadata, Object};
use crate::storage::{Reader, State, Storage};

/// A single advance of the clock cannot go further than this, so a timestamp that is further ahead is ignored as
/// artificial.
const MAX_INFERRED_OFFSET: Duration = Duration::from_secs(100 * 366 * 86_400);
/// The fields of built-in kinds' statuses that say when something happened.
const STATUS_TIMES: [&str; 9] = [
    "completionTime",
    "finishedAt",
    "lastHeartbeatTime",
    "lastScheduleTime",
    "lastSuccessfulTime",
    "lastTransitionTime",
    "lastUpdateTime",
    "startTime",
    "startedAt",
];

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredClock {
    offset_microseconds: u64,
}

impl State for StoredClock {
    const NAME: &str = "clock";
    const FORMAT: u32 = 1;
}

/// Restores the clock's offset when the server starts. If the store has no offset, it is inferred from the objects'
/// timestamps.
pub(crate) fn resume(reader: &Reader, clock: &Clock) -> anyhow::Result<()> {
    let offset = match state::read::<StoredClock>(reader)? {
        Some(stored) => Duration::from_micros(stored.offset_microseconds),
        None => {
            let objects = reader.dump().objects.into_iter().filter_map(|(_, record)| Object(record).value().ok());
            let times = objects.filter_map(|object| time_past(&object, clock.now()));
            times.max().map_or(Duration::ZERO, |time| clock.offset_at(time))
        }
    };
    if offset > clock.offset() {
        drop(clock.jump_to(offset));
        tracing::info!("the cluster's clock was advanced, and goes on from {}", clock.now());
    }
    Ok(())
}

/// Raises the clock's offset. The offset is stored first, so that no stored timestamp is ever ahead of it.
pub async fn jump_to<'a>(storage: &Storage, clock: &'a Clock, offset: Duration) -> anyhow::Result<Jump<'a>> {
    let micros = u64::try_from(offset.as_nanos().div_ceil(1000))?;
    let stored = || state::read::<StoredClock>(storage.reader()).ok().flatten().unwrap_or_default().offset_microseconds;
    state::write(storage, || StoredClock { offset_microseconds: micros.max(stored()) }).await?;
    Ok(clock.jump_to(Duration::from_micros(micros)))
}

/// Returns a time just after the object's last write, if that write was later than `now`.
///
/// It reads only the timestamps that a server or a controller sets, because a user's own fields may hold any time.
pub fn time_past(object: &Value, now: Time) -> Option<Time> {
    let managers = object.meta("managedFields").items();
    let mut timestamps = Vec::from_iter(managers.iter().map(|entry| &entry["time"]));
    timestamps.push(object.meta("creationTimestamp"));
    // kubectl omits `managedFields`, so the status times are used instead, but only for built-in workloads and nodes.
    // Their API groups have no dot, whereas a custom group always has one.
    if managers.is_empty() && object["apiVersion"].as_str().is_some_and(|version| !version.contains('.')) {
        collect_status_times(&object["status"], &mut timestamps);
    }
    let times = timestamps.into_iter().filter_map(|timestamp| timestamp.as_str()?.parse::<Time>().ok());
    // Timestamps are truncated to whole seconds, so one second is added.
    times.filter(|time| *time > now && time.since(now) <= MAX_INFERRED_OFFSET).max().map(|time| time.plus_seconds(1))
}

fn collect_status_times<'a>(value: &'a Value, timestamps: &mut Vec<&'a Value>) {
    value.items().iter().for_each(|item| collect_status_times(item, timestamps));
    for (name, field) in value.fields() {
        if STATUS_TIMES.contains(&name.as_str()) {
            timestamps.push(field)
        } else {
            collect_status_times(field, timestamps)
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use coracle_json::json;
    use coracle_store::{Change, Store, Write};
    use futures::future::BoxFuture;

    use super::*;
    use crate::conversion::Converter;
    use crate::webhook::WebhookClient;

    struct NoWebhooks;

    impl WebhookClient for NoWebhooks {
        fn call<'a>(&'a self, _: &'a Value, _: Duration, _: &'a Value) -> BoxFuture<'a, Result<Value, String>> {
            unreachable!("the clock calls no webhook")
        }
    }

    const DAY: &str = "1970-01-02T00:00:00Z";

    #[test]
    fn only_timestamps_of_writes_are_considered() {
        let status = json!({"conditions": [{"lastTransitionTime": DAY}]});
        for (object, is_counted) in [
            (json!({"metadata": {"creationTimestamp": DAY}}), true),
            (json!({"metadata": {"managedFields": [{}, {"time": DAY}]}}), true),
            (json!({"apiVersion": "apps/v1", "status": status}), true),
            (json!({"apiVersion": "example.com/v1", "status": status}), false),
            (json!({"apiVersion": "v1", "metadata": {"managedFields": [{}]}, "status": status}), false),
            (json!({"apiVersion": "v1", "metadata": {"deletionTimestamp": DAY}, "spec": {"startTime": DAY}}), false),
            (json!({"metadata": {"creationTimestamp": "2999-01-01T00:00:00Z"}}), false),
        ] {
            let seconds = time_past(&object, Time::default()).map(Time::unix_seconds);
            assert_eq!(seconds, is_counted.then_some(86_401), "{object}");
        }
    }

    #[tokio::test]
    async fn the_clock_resumes_from_the_stored_offset_or_else_the_last_write() {
        let store = Store::memory(Default::default());
        let object = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a", "creationTimestamp": DAY}});
        let change = Change::Put(crate::object::encode(&object));
        store.commit(Write { collection: "pods".into(), key: object.key(), expect: None, change }).await.unwrap();
        let storage =
            Storage::new(store, Converter::new(Arc::new(NoWebhooks), Clock::system(), Default::default()), true);
        let resumed = || {
            let clock = Clock::frozen(Time::default());
            resume(storage.reader(), &clock).unwrap();
            clock.offset().as_secs()
        };
        assert_eq!(resumed(), 86_401);
        for seconds in [90_000, 5] {
            drop(jump_to(&storage, &Clock::frozen(Time::default()), Duration::from_secs(seconds)).await.unwrap());
            assert_eq!(resumed(), 90_000);
        }
    }
}
