//! Turns the state of the cluster into the next thing to write.

mod changes;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use coracle_api::ObjectKey;
use coracle_objects::{Pod, View};

use crate::backlog::{Backlog, Due, Ticket};
use crate::choice::{NoNode, choose};
use crate::cluster::{Cluster, Host, Pledge, Tenant};
use crate::preemption::Preemption;
use crate::rules::volume_binding::Needs;
use crate::rules::{self, Cue, Site};

const FIRST_RETRY: Duration = Duration::from_millis(10);
const LONGEST_RETRY: Duration = Duration::from_secs(10);

/// What was decided about one pod. The pod is not tried again before [`Planner::finish`] gets this back.
pub(crate) struct Plan {
    pub(crate) ticket: Ticket,
    pub(crate) pod: Arc<Pod>,
    pub(crate) step: Step,
}

pub(crate) enum Step {
    Bind {
        node: String,
    },
    /// The pod has a node in view, and is bound once its claims are.
    Pledge(Vec<Pledge>),
    Wait {
        message: String,
        /// Empty if no room is held for the pod.
        nominated: String,
        victims: Vec<Arc<Pod>>,
    },
    Nothing,
}

#[derive(Default)]
pub(crate) struct Planner {
    name: String,
    pub(crate) cluster: Cluster,
    pub(crate) backlog: Backlog,
    /// No pod in these can be bound, so trying would only keep room from other pods.
    terminating_namespaces: HashSet<String>,
    cursor: usize,
}

impl Planner {
    pub(crate) fn new(name: &str) -> Self {
        Self { name: name.to_owned(), ..Self::default() }
    }

    /// Decides about the next pod that is due. A pod that is given a node counts there from now on.
    pub(crate) fn next(&mut self) -> Option<Plan> {
        let (ticket, due) = self.backlog.take()?;
        let entry = self.backlog.get(ticket)?;
        let (tenant, since) = (entry.tenant.clone(), std::mem::replace(&mut entry.tried_at, self.cluster.moment()));
        let step = if self.terminating_namespaces.contains(&tenant.pod.metadata.namespace) {
            self.hold_room(&tenant, None);
            self.backlog.park(ticket, []);
            Step::Nothing
        } else if due == Due::IfThereIsRoom && !self.may_have_room(&tenant, since) {
            self.backlog.park(ticket, [Cue::Room]);
            Step::Nothing
        } else {
            self.backlog.unpark(ticket);
            match choose(&tenant, &self.cluster, &mut self.cursor).map(|host| host.node.clone()) {
                Ok(node) => self.accept(ticket, &tenant, &node),
                Err(no_node) => self.refuse(ticket, &tenant, no_node),
            }
        };
        Some(Plan { ticket, pod: tenant.pod.clone(), step })
    }

    /// Takes back a plan that was carried out, or that certainly failed. After a failure, returns how long to wait
    /// before calling [`Planner::retry`].
    pub(crate) fn finish(&mut self, Plan { ticket, pod, step }: &Plan, succeeded: bool) -> Option<Duration> {
        if let Step::Pledge(pledges) = step {
            pledges.iter().for_each(|pledge| self.cluster.storage.settle(pledge));
            if !succeeded {
                self.backlog.cue(Some(Cue::Storage), |_| true);
            }
        }
        let (entry, is_bind) = (self.backlog.get(*ticket)?, matches!(step, Step::Bind { .. }));
        if succeeded {
            entry.failures = 0;
            // A bound pod leaves the backlog when the watch shows it on its node.
            if !is_bind {
                self.backlog.release(*ticket);
            }
            return None;
        }
        let pause = FIRST_RETRY.saturating_mul(2_u32.saturating_pow(entry.failures)).min(LONGEST_RETRY);
        entry.failures = entry.failures.saturating_add(1);
        self.vacate(&pod.key());
        Some(pause)
    }

    pub(crate) fn retry(&mut self, ticket: Ticket) {
        self.backlog.wake(ticket, Due::Anyway);
        self.backlog.release(ticket);
    }

    /// Spares a full search for each waiting pod each time that one pod leaves.
    fn may_have_room(&self, tenant: &Tenant, since: u64) -> bool {
        let could_fit = |host: &Host| {
            let mut site = Site::of(host);
            host.tenants_below(tenant.priority()).iter().for_each(|lower| site.depart(lower));
            site.has_room_for(tenant)
        };
        self.cluster.nomination(&tenant.pod.key()).is_some() || self.cluster.vacated_after(since).any(could_fit)
    }

    fn accept(&mut self, ticket: Ticket, tenant: &Arc<Tenant>, node: &coracle_objects::Node) -> Step {
        let needs = Needs::of(&tenant.pod, &self.cluster.storage).ok().filter(|needs| !needs.are_all_bound());
        let Some(pledges) = needs.and_then(|needs| needs.pledges(node)) else {
            self.occupy(tenant.clone(), &node.metadata.name);
            return Step::Bind { node: node.metadata.name.clone() };
        };
        self.hold_room(tenant, Some(&node.metadata.name));
        self.backlog.park(ticket, [Cue::Storage]);
        pledges.iter().for_each(|pledge| self.cluster.storage.pledge(pledge));
        Step::Pledge(pledges)
    }

    fn refuse(&mut self, ticket: Ticket, tenant: &Arc<Tenant>, NoNode { message, cues, preemption }: NoNode) -> Step {
        let victims = match preemption {
            Preemption::NotNow => Vec::new(),
            Preemption::Useless => {
                self.hold_room(tenant, None);
                Vec::new()
            }
            Preemption::On { node, victims } => {
                self.displace_nominees(&node, tenant.priority());
                self.hold_room(tenant, Some(&node));
                victims
            }
        };
        self.backlog.park(ticket, cues);
        let nominated = self.cluster.nomination(&tenant.pod.key()).map_or("", Host::name).to_owned();
        Step::Wait { message, nominated, victims }
    }

    fn displace_nominees(&mut self, node: &str, priority: i32) {
        let nominees = self.cluster.named(node).map(|host| host.nominees.clone()).unwrap_or_default();
        for nominee in nominees.iter().filter(|nominee| nominee.priority() < priority) {
            self.hold_room(nominee, None);
            if let Some(ticket) = self.backlog.ticket(&nominee.pod.key()) {
                self.backlog.wake(ticket, Due::Anyway);
            }
        }
    }

    /// Holds room for a waiting pod on `node` and nowhere else.
    fn hold_room(&mut self, tenant: &Arc<Tenant>, node: Option<&str>) {
        let before = self.cluster.withdraw(&tenant.pod.key());
        if let Some(node) = node {
            self.cluster.nominate(tenant.clone(), node);
        }
        if before.is_some() && before.as_deref() != node {
            self.note_departure(&tenant.pod);
        }
    }

    fn occupy(&mut self, tenant: Arc<Tenant>, node: &str) {
        self.hold_room(&tenant, None);
        let before = self.cluster.place(tenant.clone(), node);
        if let Some((host, old)) = before {
            let (was, is) = (&old.pod.metadata, &tenant.pod.metadata);
            if self.cluster.host(host).name() == node
                && (&old.usage, &was.labels, was.is_deleting()) == (&tenant.usage, &is.labels, is.is_deleting())
            {
                return;
            }
            self.note_departure(&old.pod);
        }
        self.note_neighbour(&tenant.pod);
    }

    fn vacate(&mut self, pod: &ObjectKey) {
        if let Some(tenant) = self.cluster.remove(pod) {
            self.note_departure(&tenant.pod);
        }
    }

    fn note_departure(&mut self, pod: &Pod) {
        self.backlog.cue(Some(Cue::Room), |_| true);
        self.note_neighbour(pod);
    }

    fn note_neighbour(&mut self, other: &Pod) {
        self.backlog.cue(Some(Cue::Neighbour), |pod| rules::concerns(pod, other, &self.cluster));
    }
}
