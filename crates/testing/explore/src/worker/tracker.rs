//! What the worker knows of the controller's requests, and which fault is waiting for one of them.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::time::{Duration, Instant};

use coracle_api::{ObjectKey, ResourceId, Revision};

use super::controller::KillSwitch;
use super::leader_election::Lock;
use crate::record::{RequestRecord, TimelineEntry, TimelineEvent};
use crate::state::ObjectId;
use crate::trial::{Trigger, WriteFault};

/// A controller in a hot loop makes thousands of requests a second. The timeline keeps its beginning and its end.
const MAX_TIMELINE_ENTRIES: usize = 4000;
/// A controller is working through many objects if it makes this many requests within [`PASS_WINDOW`] and repeats none
/// of them. A rate-limited reconcile of a large installation looks like that, and can write nothing for seconds.
const MIN_PASS_REQUESTS: usize = 20;
const PASS_WINDOW: Duration = Duration::from_secs(3);

/// Shared between the run and the interceptor.
pub(super) struct Tracker {
    began: Instant,
    /// The step that is under way.
    pub(super) step: usize,
    pub(super) timeline: Vec<TimelineEntry>,
    /// The requests that changed something, each with its time.
    pub(super) writes: Vec<(Instant, RequestRecord)>,
    /// The canonical ids of the objects that they changed.
    pub(super) written: BTreeSet<ObjectId>,
    write_counts: HashMap<(usize, String, ObjectId), usize>,
    /// The store's revision just before each of the controller's deletes, by step.
    pub(super) revisions_before_deletes: BTreeMap<usize, Vec<Revision>>,
    /// The Leases and other lock objects that the controller holds.
    pub(super) locks: HashMap<(ResourceId, ObjectKey), Lock>,

    /// What kills the controller for a crash.
    pub(super) kill_switch: Option<KillSwitch>,
    /// Whether this start of the controller has made a request.
    pub(super) is_connected: bool,
    /// The kinds that this start of the controller has watched.
    pub(super) watches: BTreeSet<String>,
    pub(super) accepts_stale_lists: bool,
    /// The distinct requests since the last disturbance. A controller that polls repeats them, and is still at rest.
    seen_requests: HashMap<(String, ObjectId), Instant>,
    /// The times of the newest requests that had not been made within [`PASS_WINDOW`] before.
    unrepeated_requests: VecDeque<Instant>,
    pub(super) last_new_request: Instant,

    /// The fault that has not met its trigger yet.
    pub(super) armed: Option<(WriteFault, Trigger)>,
    /// The fault that has been injected, until the run has reacted to it.
    pub(super) injected: Option<WriteFault>,
    /// The revision from which lists at `resourceVersion=0` are served.
    pub(super) stale_revision: Option<Revision>,
    pub(super) has_served_stale_list: bool,
}

impl Tracker {
    pub(super) fn new() -> Self {
        Self {
            began: Instant::now(),
            step: 1,
            timeline: Vec::new(),
            writes: Vec::new(),
            written: BTreeSet::new(),
            write_counts: HashMap::new(),
            revisions_before_deletes: BTreeMap::new(),
            locks: HashMap::new(),
            kill_switch: None,
            is_connected: false,
            watches: BTreeSet::new(),
            accepts_stale_lists: false,
            seen_requests: HashMap::new(),
            unrepeated_requests: VecDeque::new(),
            last_new_request: Instant::now(),
            armed: None,
            injected: None,
            stale_revision: None,
            has_served_stale_list: false,
        }
    }

    /// Forgets what the previous process had done.
    pub(super) fn controller_started(&mut self, kill_switch: KillSwitch) {
        if self.kill_switch.replace(kill_switch).is_none() && self.timeline.is_empty() {
            self.began = Instant::now();
        }
        self.is_connected = false;
        self.watches.clear();
        self.forget_requests();
    }

    /// Makes each request count as new again, so that the run waits while the controller reacts to something.
    pub(super) fn forget_requests(&mut self) {
        self.seen_requests.clear();
        self.last_new_request = Instant::now();
    }

    pub(super) fn record(&mut self, event: TimelineEvent) {
        if self.timeline.len() >= MAX_TIMELINE_ENTRIES {
            let middle = MAX_TIMELINE_ENTRIES / 2..MAX_TIMELINE_ENTRIES * 3 / 4;
            self.timeline.extract_if(middle, |entry| matches!(entry.event, TimelineEvent::Request(_))).for_each(drop);
        }
        self.timeline.push(TimelineEntry { at: self.began.elapsed(), event });
    }

    pub(super) fn record_request(&mut self, request: RequestRecord, canonical_id: ObjectId) {
        let previous = self.seen_requests.insert((request.verb.clone(), canonical_id.clone()), Instant::now());
        if previous.is_none() {
            self.last_new_request = Instant::now();
        }
        if previous.is_none_or(|at| at.elapsed() > PASS_WINDOW) {
            self.unrepeated_requests.push_front(Instant::now());
            self.unrepeated_requests.truncate(MIN_PASS_REQUESTS);
        }
        if request.committed {
            *self.write_counts.entry((request.step, request.verb.clone(), canonical_id.clone())).or_default() += 1;
            self.written.insert(canonical_id);
            self.writes.push((Instant::now(), request.clone()));
        }
        self.record(TimelineEvent::Request(request));
    }

    /// Whether the controller is working through many objects, and has made the latest such request within `period`.
    pub(super) fn is_in_long_pass(&self, period: Duration) -> bool {
        let is_within =
            |index, limit| self.unrepeated_requests.get(index).is_some_and(|at: &Instant| at.elapsed() < limit);
        is_within(0, period) && is_within(MIN_PASS_REQUESTS - 1, PASS_WINDOW)
    }

    /// Whether the armed fault's trigger should come in this step.
    pub(super) fn is_fault_due(&self) -> bool {
        self.armed.as_ref().is_some_and(|(_, trigger)| trigger.step == self.step)
    }

    /// Takes the armed fault if it is one of `faults` and this write is its trigger.
    pub(super) fn take_fault(&mut self, faults: [WriteFault; 2], verb: &str, canonical_id: &str) -> Option<WriteFault> {
        let (fault, trigger) = self.armed.as_ref()?;
        if !faults.contains(fault)
            || trigger.step != self.step
            || trigger.verb != verb
            || trigger.object != canonical_id
        {
            return None;
        }
        let earlier = self.write_counts.get(&(self.step, verb.to_owned(), canonical_id.to_owned()));
        if earlier.copied().unwrap_or_default() + 1 < trigger.occurrence {
            return None;
        }
        self.injected = self.armed.take().map(|(fault, _)| fault);
        self.forget_requests();
        self.injected
    }

    /// The object that the controller has changed most often in the last `period`, and how often.
    pub(super) fn most_written(&self, period: Duration, counts: impl Fn(&str) -> bool) -> Option<(ObjectId, usize)> {
        let mut times = BTreeMap::<&ObjectId, usize>::new();
        let recent = self.writes.iter().rev().take_while(|(at, _)| at.elapsed() < period);
        recent.for_each(|(_, write)| *times.entry(&write.object).or_default() += 1);
        let most = times.into_iter().filter(|(id, _)| counts(id)).max_by_key(|(_, times)| *times);
        most.map(|(id, times)| (id.clone(), times))
    }
}
