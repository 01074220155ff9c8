//! The pods that have no node yet, and which of them is tried next.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use coracle_api::ObjectKey;
use coracle_objects::{Pod, View};

use crate::cluster::Tenant;
use crate::rules::Cue;

/// One pod's stay in the backlog. Tickets rise in order of arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(u64, Instant);

impl Ticket {
    /// For metrics alone: no decision depends on it.
    pub(crate) fn age(self) -> Duration {
        self.1.elapsed()
    }
}

/// Why a pod is due for another try.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Due {
    /// Only because some node has gained room.
    IfThereIsRoom,
    Anyway,
}

pub(crate) struct Entry {
    pub(crate) tenant: Arc<Tenant>,
    /// The cluster's moment at the last try.
    pub(crate) tried_at: u64,
    /// Writes that failed in a row.
    pub(crate) failures: u32,
    due: Option<Due>,
    /// It was taken and not released. Writes about one pod must not overtake each other.
    taken: bool,
}

#[derive(Default)]
pub(crate) struct Backlog {
    entries: BTreeMap<Ticket, Entry>,
    tickets: HashMap<ObjectKey, Ticket>,
    /// Due pods by priority, then by when they became due, so that retries do not starve new pods.
    line: BTreeMap<(Reverse<i32>, u64), Ticket>,
    /// Refused pods by what they wait for. All of them are also under `None`.
    parked: BTreeMap<Option<Cue>, BTreeSet<Ticket>>,
    counter: u64,
}

impl Backlog {
    pub(crate) fn ticket(&self, pod: &ObjectKey) -> Option<Ticket> {
        self.tickets.get(pod).copied()
    }

    /// How many pods are due, and how many were refused and wait for a change.
    pub(crate) fn counts(&self) -> (usize, usize) {
        (self.line.len(), self.parked.get(&None).map_or(0, BTreeSet::len))
    }

    pub(crate) fn get(&mut self, ticket: Ticket) -> Option<&mut Entry> {
        self.entries.get_mut(&ticket)
    }

    pub(crate) fn add(&mut self, tenant: Arc<Tenant>) {
        self.counter += 1;
        let ticket = Ticket(self.counter, Instant::now());
        self.tickets.insert(tenant.pod.key(), ticket);
        self.entries.insert(ticket, Entry { tenant, tried_at: 0, failures: 0, due: None, taken: false });
        self.wake(ticket, Due::Anyway);
    }

    pub(crate) fn remove(&mut self, pod: &ObjectKey) -> Option<Entry> {
        let ticket = self.tickets.remove(pod)?;
        self.unpark(ticket);
        self.entries.remove(&ticket)
    }

    /// The next pod to try. It is not given out again until it is released.
    pub(crate) fn take(&mut self) -> Option<(Ticket, Due)> {
        loop {
            let (_, ticket) = self.line.pop_first()?;
            if let Some(entry) = self.entries.get_mut(&ticket) {
                entry.taken = true;
                return Some((ticket, entry.due.take().unwrap_or(Due::Anyway)));
            }
        }
    }

    pub(crate) fn release(&mut self, ticket: Ticket) {
        let Some(entry) = self.entries.get_mut(&ticket) else { return };
        entry.taken = false;
        if let Some(due) = entry.due.take() {
            self.wake(ticket, due);
        }
    }

    pub(crate) fn park(&mut self, ticket: Ticket, cues: impl IntoIterator<Item = Cue>) {
        for cue in cues.into_iter().map(Some).chain([None]) {
            self.parked.entry(cue).or_default().insert(ticket);
        }
    }

    pub(crate) fn unpark(&mut self, ticket: Ticket) {
        self.parked.values_mut().for_each(|tickets| _ = tickets.remove(&ticket));
    }

    pub(crate) fn wake(&mut self, ticket: Ticket, due: Due) {
        let Some(entry) = self.entries.get_mut(&ticket) else { return };
        if entry.due.is_none() && !entry.taken {
            self.counter += 1;
            self.line.insert((Reverse(entry.tenant.priority()), self.counter), ticket);
        }
        entry.due = entry.due.max(Some(due));
    }

    /// Wakes the pods that wait for this cue, or for anything, and that the change `matters` to.
    pub(crate) fn cue(&mut self, cue: Option<Cue>, matters: impl Fn(&Pod) -> bool) {
        let Some(parked) = self.parked.get_mut(&cue) else { return };
        let matters = |ticket: &Ticket| self.entries.get(ticket).is_some_and(|entry| matters(&entry.tenant.pod));
        for ticket in parked.extract_if(.., matters).collect::<Vec<_>>() {
            self.wake(ticket, if cue == Some(Cue::Room) { Due::IfThereIsRoom } else { Due::Anyway });
        }
    }
}
