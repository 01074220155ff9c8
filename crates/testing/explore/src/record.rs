//! What a worker records of one run.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::state::{ObjectId, Observed};

/// One line of a run's timeline.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct TimelineEntry {
    /// Since the controller was first started.
    pub(crate) at: Duration,
    pub(crate) event: TimelineEvent,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum TimelineEvent {
    /// The explorer has done what a user would, such as applying a step.
    UserAction(String),
    /// The explorer has disturbed the controller.
    Disturbance(String),
    Request(RequestRecord),
}

/// One request of the controller.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RequestRecord {
    /// The step that was under way. The controller's start-up counts as step 1.
    pub(crate) step: usize,
    /// The verb, with any subresource after a slash, as in `patch/status`.
    pub(crate) verb: String,
    /// The object. For a list or a watch, the name is empty.
    pub(crate) object: ObjectId,
    /// The HTTP status code that the controller got, or 0 if it got no answer.
    pub(crate) code: u16,
    /// Whether the request changed something in the store.
    pub(crate) committed: bool,
    /// Whether it made a new object.
    pub(crate) created: bool,
}

impl RequestRecord {
    pub(crate) fn is_write(&self) -> bool {
        !["get", "list", "watch"].iter().any(|read| self.verb.starts_with(read))
    }

    pub(crate) fn is_delete(&self) -> bool {
        self.verb.starts_with("delete")
    }
}

/// The history of any run, for its report.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct History {
    pub(crate) timeline: Vec<TimelineEntry>,
    /// The end of the controller's output.
    pub(crate) log: Vec<String>,
    /// Every value that a Secret was seen to hold. The report replaces them wherever they appear.
    pub(crate) secrets: BTreeSet<String>,
}

impl History {
    pub(crate) fn requests(&self) -> impl DoubleEndedIterator<Item = &RequestRecord> {
        self.timeline.iter().filter_map(|entry| match &entry.event {
            TimelineEvent::Request(request) => Some(request),
            _ => None,
        })
    }
}

/// What an undisturbed run adds for the baseline.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct CleanRun {
    /// The objects at rest after each step.
    pub(crate) states: Vec<Vec<Observed>>,
    /// The controller's requests that changed something, in order.
    pub(crate) writes: Vec<RequestRecord>,
    /// The objects that the steps applied.
    pub(crate) applied: BTreeSet<ObjectId>,
    /// The kinds that the controller watched before the first step.
    pub(crate) startup_watches: BTreeSet<String>,
    /// The kinds that it watched at any time.
    pub(crate) watches: BTreeSet<String>,
    /// Whether it ever listed with `resourceVersion=0`, and so may be given an old state.
    pub(crate) accepts_stale_lists: bool,
    /// How long it took to open its first watches.
    pub(crate) startup: Duration,
    /// The memory of the worker and the controller together.
    pub(crate) resident_bytes: u64,
    /// The schema of each custom kind that the steps apply, by the kind's name.
    pub(crate) schemas: BTreeMap<String, Value>,
}
