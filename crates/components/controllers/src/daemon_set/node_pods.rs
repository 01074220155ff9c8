//! Decides what a DaemonSet must do on one node.

use std::sync::Arc;

use coracle_objects::Pod;

use super::placement::NodeFit;
use crate::workload::{OwnedPod, revision_of};

#[derive(Debug, Default, PartialEq)]
pub(super) struct Plan {
    /// The nodes that get a pod.
    pub(super) create: Vec<String>,
    pub(super) delete: Vec<Arc<Pod>>,
    /// The pods that have finished, with their nodes. They are deleted so that they can be replaced.
    pub(super) finished: Vec<(String, Arc<Pod>)>,
}

impl Plan {
    pub(super) fn is_empty(&self) -> bool {
        self.create.is_empty() && self.delete.is_empty() && self.finished.is_empty()
    }
}

/// What a DaemonSet's pods are updated to, and how.
#[derive(PartialEq)]
pub(super) struct Update {
    pub(super) hash: String,
    pub(super) is_rolling: bool,
    /// Whether a node may have an old and a new pod at once.
    pub(super) surges: bool,
}

/// A node's part in a rolling update.
#[derive(PartialEq)]
pub(super) enum Progress {
    Uninvolved,
    /// It has an available old pod, which is replaced once `maxUnavailable` or `maxSurge` allows.
    Waiting,
    /// It counts against that limit.
    Updating,
}

/// One node, with the DaemonSet's pods that are on it or meant for it.
#[derive(Default)]
pub(super) struct NodePods {
    pub(super) node: String,
    /// This is `None` if the node does not exist.
    pub(super) fit: Option<NodeFit>,
    /// Bound pods come first, and then older ones.
    pub(super) pods: Vec<OwnedPod>,
}

impl NodePods {
    pub(super) fn is_wanted(&self) -> bool {
        self.fit == Some(NodeFit::Wanted)
    }

    /// Returns the first active pod of an old revision, and the first of the new one.
    fn old_and_new(&self, update: &Update) -> [Option<&OwnedPod>; 2] {
        [false, true]
            .map(|is_new| self.pods.iter().find(|pod| pod.is_active() && (revision_of(pod) == update.hash) == is_new))
    }

    /// Brings the node to one pod, or to two while a new one starts beside an old one.
    pub(super) fn manage(&self, update: &Update, plan: &mut Plan) {
        let undeleted = self.pods.iter().filter(|pod| !pod.metadata.is_deleting());
        let Some(fit) = self.fit else {
            // The pods that were bound to a deleted node are deleted with it. These still wait for it.
            return plan.delete.extend(undeleted.filter(|pod| pod.node().is_none()).map(|owned| owned.pod.clone()));
        };
        let kept = match self.old_and_new(update) {
            _ if fit == NodeFit::Unwanted => [None, None],
            [Some(old), Some(new)] if update.surges => {
                [Some(old).filter(|old| old.is_ready() && !new.is_available), Some(new)]
            }
            _ => [self.pods.iter().find(|pod| pod.is_active()), None],
        };
        for OwnedPod { pod, .. } in undeleted {
            if pod.is_finished() && fit != NodeFit::Unwanted {
                plan.finished.push((self.node.clone(), pod.clone()));
            } else if !kept.iter().flatten().any(|kept| Arc::ptr_eq(&kept.pod, pod)) {
                plan.delete.push(pod.clone());
            }
        }
        // Without a surge, a terminating pod must be gone before its replacement is created.
        if self.is_wanted() && self.pods.iter().all(|pod| update.surges && pod.metadata.is_deleting()) {
            plan.create.push(self.node.clone());
        }
    }

    /// Plans the part of a rolling update that no limit holds back.
    pub(super) fn roll(&self, update: &Update, plan: &mut Plan) -> Progress {
        if !update.is_rolling || self.fit.is_none() || (!self.is_wanted() && self.pods.is_empty()) {
            return Progress::Uninvolved;
        }
        match (update.surges, self.old_and_new(update)) {
            (false, [None, Some(new)]) if new.is_available => {}
            (false, [Some(old), None]) if old.is_available => return Progress::Waiting,
            (false, [old, _]) => {
                plan.delete.extend(old.map(|old| old.pod.clone()));
                return Progress::Updating;
            }
            (true, [None, _]) => {}
            (true, [Some(_), Some(_)]) => return Progress::Updating,
            (true, [Some(old), None]) if !self.is_wanted() => plan.delete.push(old.pod.clone()),
            // A new pod has failed here, and will be replaced after its back-off.
            (true, [Some(_), None]) if self.pods.iter().any(|pod| pod.is_finished()) => return Progress::Updating,
            (true, [Some(old), None]) if old.is_available => return Progress::Waiting,
            (true, [Some(_), None]) => plan.create.push(self.node.clone()),
        }
        Progress::Uninvolved
    }

    /// Begins to update a node that is [waiting](Progress::Waiting).
    pub(super) fn begin_update(&self, update: &Update, plan: &mut Plan) {
        if update.surges {
            plan.create.push(self.node.clone());
        } else {
            let [old, _] = self.old_and_new(update);
            plan.delete.extend(old.map(|old| old.pod.clone()));
        }
    }
}
