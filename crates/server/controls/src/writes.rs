//! The last writes that changed something.

use std::collections::VecDeque;
use std::time::Instant;

use coracle_api::{ObjectKey, ResourceId};

const KEPT: usize = 256;

#[derive(Clone, Debug)]
pub struct RecentWrite {
    /// Real time.
    pub at: Instant,
    pub user: String,
    /// The program in the user agent, or empty.
    pub program: String,
    pub by_component: bool,
    pub verb: &'static str,
    pub resource: ResourceId,
    pub subresource: String,
    pub key: ObjectKey,
}

/// Components' writes are kept apart, so that heartbeats push out no client's.
#[derive(Default)]
pub(crate) struct Writes([VecDeque<RecentWrite>; 2]);

impl Writes {
    pub(crate) fn push(&mut self, write: RecentWrite) {
        let kept = &mut self.0[usize::from(write.by_component)];
        if kept.len() == KEPT {
            kept.pop_front();
        }
        kept.push_back(write);
    }

    pub(crate) fn oldest_first(&self) -> Vec<RecentWrite> {
        let mut all: Vec<_> = self.0.iter().flatten().cloned().collect();
        all.sort_by_key(|write| write.at);
        all
    }
}
