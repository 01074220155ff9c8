//! Tracks which Leases have candidates, and when to look at each again. So a change costs the same however many there are.

use std::collections::{BTreeMap, BTreeSet};

use coracle_api::{ObjectKey, Time, Timers};

#[derive(Default)]
pub(super) struct Agenda {
    /// The keys of each Lease's candidates. No set is empty.
    candidates: BTreeMap<ObjectKey, BTreeSet<ObjectKey>>,
    timers: Timers<ObjectKey>,
}

impl Agenda {
    /// Records whether a candidate exists. Its Lease is due at once.
    pub(super) fn set_candidate(&mut self, lease: &ObjectKey, candidate: &ObjectKey, exists: bool) {
        let candidates = self.candidates.entry(lease.clone()).or_default();
        if exists {
            candidates.insert(candidate.clone());
        } else {
            candidates.remove(candidate);
        }
        if candidates.is_empty() {
            self.candidates.remove(lease);
        }
        self.schedule(lease, Time::default());
    }

    pub(super) fn candidates(&self, lease: &ObjectKey) -> impl Iterator<Item = &ObjectKey> {
        self.candidates.get(lease).into_iter().flatten()
    }

    /// Replaces the time at which a Lease is due. A Lease without candidates, such as a node's, is never due.
    pub(super) fn schedule(&mut self, lease: &ObjectKey, time: Time) {
        if self.candidates.contains_key(lease) {
            self.timers.set(lease.clone(), time);
        } else {
            self.timers.clear(lease);
        }
    }

    pub(super) fn due(&self, now: Time) -> Vec<ObjectKey> {
        self.timers.due(now).cloned().collect()
    }

    pub(super) fn next_time(&self) -> Option<Time> {
        self.timers.next()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_lease_with_candidates_that_has_changed_or_waited_is_due() {
        let [one, other, of_node] = ["one", "other", "node"].map(|name| ObjectKey::new("default", name));
        let [now, later] = [1, 6].map(|seconds| Time::default().plus_seconds(seconds));
        let mut agenda = Agenda::default();
        for lease in [&one, &other] {
            agenda.set_candidate(lease, lease, true);
            agenda.schedule(lease, later);
        }
        agenda.schedule(&of_node, now);
        assert_eq!((agenda.due(now), agenda.next_time()), (Vec::new(), Some(later)));

        agenda.set_candidate(&one, &ObjectKey::new("default", "second"), true);
        assert_eq!((agenda.due(now), agenda.candidates(&one).count()), (vec![one.clone()], 2));
        assert_eq!(agenda.due(later), [one.clone(), other.clone()]);

        agenda.set_candidate(&other, &other, false);
        assert_eq!(agenda.due(later), [one]);
    }
}
