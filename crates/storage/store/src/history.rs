//! A collection's recent changes, from which watches resume and past lists are rebuilt.

use std::collections::VecDeque;
use std::sync::Arc;

use coracle_api::Revision;

use crate::{ReadError, Record};

/// What one revision did to one object.
#[derive(Clone)]
pub(crate) struct Transition {
    pub(crate) before: Option<Arc<Record>>,
    /// The new version or, for a deletion, the last content at the deletion's revision.
    pub(crate) record: Arc<Record>,
    pub(crate) deleted: bool,
}

impl Transition {
    pub(crate) fn after(&self) -> Option<&Arc<Record>> {
        (!self.deleted).then_some(&self.record)
    }

    /// What a watcher sees when the object leaves its filter: the earlier content at the new revision.
    pub(crate) fn departed(&self) -> Arc<Record> {
        match &self.before {
            Some(before) if !self.deleted => before.at(self.record.revision),
            _ => self.record.clone(),
        }
    }

    /// A version is in two transitions, so counting the larger side bounds memory without counting it twice.
    fn weight(&self) -> usize {
        self.record.weight().max(self.before.as_ref().map_or(0, |before| before.weight()))
    }
}

#[derive(Default)]
pub(crate) struct History {
    transitions: VecDeque<Transition>,
    weight: usize,
    /// Every change after this revision is held.
    floor: Revision,
}

impl History {
    pub(crate) fn starting_at(floor: Revision) -> Self {
        Self { floor, ..Self::default() }
    }

    pub(crate) fn newest(&self) -> Revision {
        self.transitions.back().map_or(self.floor, |newest| newest.record.revision)
    }

    pub(crate) fn push(&mut self, transition: Transition, limit: usize) {
        self.weight += transition.weight();
        self.transitions.push_back(transition);
        while self.weight > limit
            && let Some(oldest) = self.transitions.pop_front()
        {
            self.weight -= oldest.weight();
            self.floor = oldest.record.revision;
        }
    }

    /// The changes after `revision`, oldest first.
    pub(crate) fn since(&self, revision: Revision) -> Result<impl Iterator<Item = &Transition>, ReadError> {
        if revision < self.floor {
            return Err(ReadError::Expired { oldest: self.floor });
        }
        let start = self.transitions.partition_point(|transition| transition.record.revision <= revision);
        Ok(self.transitions.range(start..))
    }
}
