//! The rules that refuse nodes and rank the rest. A rule is one file, and a row in one or both tables.

mod balanced_allocation;
mod cordon;
mod exclusive_claims;
mod host_ports;
mod least_allocated;
pub(crate) mod node_affinity;
mod pod_affinity;
mod resources;
mod storage_capacity;
mod taints;
mod topology_spread;
pub(crate) mod volume_binding;
mod volume_limits;
mod volume_zone;

use std::borrow::Cow;
use std::collections::BTreeMap;

use coracle_objects::Pod;
use coracle_placement::Usage;

use crate::cluster::{Cluster, Host, Tenant};

/// A kind of change after which a refusal may no longer stand. A change to a node is a cue for every pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Cue {
    /// A node has gained room.
    Room,
    /// A pod that [`concerns`] the refused one has come, gone or changed.
    Neighbour,
    /// A claim, a volume, a storage class or a storage capacity has changed.
    Storage,
}

/// Prepares a rule for one pod: `None` if it has nothing to check, and an error if no node could pass.
type Prepare = for<'a> fn(&'a Tenant, &'a Cluster) -> Prepared<'a>;
type Prepared<'a> = Result<Option<Check<'a>>, String>;
type Check<'a> = Box<dyn Fn(&Site) -> Option<Refusal> + 'a>;
/// From 0 to 100 for each of the nodes, or `None` if the rule has no opinion.
pub(crate) type Score = fn(&Tenant, &Cluster, &[&Host]) -> Option<Vec<i64>>;

/// In order: a node is refused for the first rule that it breaks.
const FILTERS: [(&str, Prepare, Option<Cue>); 12] = [
    ("cordon", cordon::filter, None),
    ("taints", taints::filter, None),
    ("node-affinity", node_affinity::filter, None),
    ("host-ports", host_ports::filter, Some(Cue::Room)),
    ("resources", resources::filter, Some(Cue::Room)),
    ("exclusive-claims", exclusive_claims::filter, Some(Cue::Neighbour)),
    ("volume-limits", volume_limits::filter, Some(Cue::Neighbour)),
    ("volume-binding", volume_binding::filter, Some(Cue::Storage)),
    ("storage-capacity", storage_capacity::filter, Some(Cue::Storage)),
    ("volume-zone", volume_zone::filter, Some(Cue::Storage)),
    ("topology-spread", topology_spread::filter, Some(Cue::Neighbour)),
    ("pod-affinity", pod_affinity::filter, Some(Cue::Neighbour)),
];

/// Each with its weight.
const SCORES: [(&str, Score, i64); 6] = [
    ("taints", taints::score, 3),
    ("node-affinity", node_affinity::score, 2),
    ("topology-spread", topology_spread::score, 2),
    ("pod-affinity", pod_affinity::score, 2),
    ("least-allocated", least_allocated::score, 1),
    ("balanced-allocation", balanced_allocation::score, 1),
];

const BEST: i64 = 100;

#[derive(Debug, Default)]
pub(crate) struct Refusal {
    pub(crate) reasons: Vec<Cow<'static, str>>,
    /// Removing pods from the node might help.
    pub(crate) curable: bool,
    pub(crate) cue: Option<Cue>,
}

impl Refusal {
    pub(crate) fn firm(reason: impl Into<Cow<'static, str>>) -> Self {
        Self { reasons: vec![reason.into()], ..Self::default() }
    }

    fn curable(reason: &'static str) -> Self {
        Self { curable: true, ..Self::firm(reason) }
    }
}

/// A node as it is, or as it would be if some pods came or went.
#[derive(Clone)]
pub(crate) struct Site<'a> {
    pub(crate) host: &'a Host,
    usage: Cow<'a, Usage>,
    arrivals: Vec<&'a Tenant>,
    departures: Vec<&'a Tenant>,
}

impl<'a> Site<'a> {
    pub(crate) fn of(host: &'a Host) -> Self {
        Self { host, usage: Cow::Borrowed(&host.usage), arrivals: Vec::new(), departures: Vec::new() }
    }

    pub(crate) fn arrive(&mut self, tenant: &'a Tenant) {
        *self.usage.to_mut() += &tenant.usage;
        self.arrivals.push(tenant);
    }

    pub(crate) fn depart(&mut self, tenant: &'a Tenant) {
        *self.usage.to_mut() -= &tenant.usage;
        self.departures.push(tenant);
    }

    /// Takes back a departure.
    pub(crate) fn stay(&mut self, tenant: &'a Tenant) {
        *self.usage.to_mut() += &tenant.usage;
        self.departures.retain(|each| !std::ptr::eq(*each, tenant));
    }

    /// Whether the pod's resources and ports are free.
    pub(crate) fn has_room_for(&self, tenant: &Tenant) -> bool {
        self.usage.insufficient_resources(&tenant.usage, &self.host.allocatable).next().is_none()
            && !self.usage.ports.conflicts_with(&tenant.usage.ports)
    }

    fn pods(&self) -> impl Iterator<Item = &Pod> {
        let stays = |tenant: &&Tenant| !self.departures.iter().any(|departed| std::ptr::eq(*departed, *tenant));
        let staying = self.host.tenants_below(i32::MAX).iter().map(|tenant| &**tenant).filter(stays);
        staying.chain(self.arrivals.iter().copied()).map(|tenant| &*tenant.pod)
    }

    /// How the arrivals and departures change a count of pods.
    fn shift(&self, counts: impl Fn(&Pod) -> bool) -> i64 {
        let count = |tenants: &[&Tenant]| tenants.iter().map(|each| i64::from(counts(&each.pod))).sum::<i64>();
        count(&self.arrivals) - count(&self.departures)
    }
}

/// The filters, prepared for one pod.
pub(crate) struct Filters<'a> {
    pub(crate) tenant: &'a Tenant,
    checks: Vec<(Check<'a>, Option<Cue>)>,
}

impl<'a> Filters<'a> {
    /// Fails if no node could pass.
    pub(crate) fn prepare(tenant: &'a Tenant, cluster: &'a Cluster) -> Result<Self, Refusal> {
        let mut checks = Vec::new();
        for (_, prepare, cue) in FILTERS {
            let check = prepare(tenant, cluster).map_err(|reason| Refusal { cue, ..Refusal::firm(reason) })?;
            checks.extend(check.map(|check| (check, cue)));
        }
        Ok(Self { tenant, checks })
    }

    /// The pod must pass both with and without the nominees that it may not displace, since they may never come.
    pub(crate) fn refusal(&self, site: &Site) -> Option<Refusal> {
        let mut crowded = Cow::Borrowed(site);
        for nominee in &site.host.nominees {
            if nominee.priority() >= self.tenant.priority() && nominee.pod.metadata.uid != self.tenant.pod.metadata.uid
            {
                crowded.to_mut().arrive(nominee);
            }
        }
        match crowded {
            Cow::Owned(crowded) => self.first_refusal(&crowded).or_else(|| self.first_refusal(site)),
            Cow::Borrowed(_) => self.first_refusal(site),
        }
    }

    fn first_refusal(&self, site: &Site) -> Option<Refusal> {
        self.checks.iter().find_map(|(check, cue)| Some(Refusal { cue: *cue, ..check(site)? }))
    }
}

/// For each of the nodes, the reasons of every rule that refuses it, by the rule's name.
pub(crate) fn all_refusals(tenant: &Tenant, cluster: &Cluster, hosts: &[&Host]) -> Vec<BTreeMap<String, String>> {
    let mut all = vec![BTreeMap::new(); hosts.len()];
    for (name, prepare, cue) in FILTERS {
        let alone =
            prepare(tenant, cluster).map(|check| Filters { tenant, checks: Vec::from_iter(check.zip(Some(cue))) });
        for (host, refusals) in hosts.iter().zip(&mut all) {
            let reasons = match &alone {
                Ok(rule) => rule.refusal(&Site::of(host)).map(|refusal| refusal.reasons.join(", ")),
                Err(hopeless) => Some(hopeless.clone()),
            };
            refusals.extend(reasons.map(|reasons| (name.to_owned(), reasons)));
        }
    }
    all
}

/// Each rule that has an opinion, with its weighted score for each of the nodes.
pub(crate) fn weighted_scores(
    tenant: &Tenant,
    cluster: &Cluster,
    hosts: &[&Host],
) -> impl Iterator<Item = (&'static str, impl Iterator<Item = i64>)> {
    SCORES.into_iter().filter(|_| !hosts.is_empty()).filter_map(move |(name, score, weight)| {
        Some((name, score(tenant, cluster, hosts)?.into_iter().map(move |score| weight * score)))
    })
}

/// The weighted sum of the scores, for each of the nodes.
pub(crate) fn total_scores(tenant: &Tenant, cluster: &Cluster, hosts: &[&Host]) -> Vec<i64> {
    let mut totals = vec![0; hosts.len()];
    for (_, scores) in weighted_scores(tenant, cluster, hosts) {
        totals.iter_mut().zip(scores).for_each(|(total, score)| *total += score);
    }
    totals
}

/// Whether the presence of `other` can decide where `pod` may go, apart from the room that it takes.
pub(crate) fn concerns(pod: &Pod, other: &Pod, cluster: &Cluster) -> bool {
    pod_affinity::concerns(pod, other, cluster)
        || topology_spread::concerns(pod, other)
        || volume_limits::concerns(pod, other, &cluster.storage)
        || pod.claims().any(|(claim, _)| exclusive_claims::uses(other, &claim))
}

fn check<'a>(check: impl Fn(&Site) -> Option<Refusal> + 'a) -> Prepared<'a> {
    Ok(Some(Box::new(check)))
}

/// Scales so that the highest is [`BEST`]. `None` if all are zero.
fn scaled(raw: Vec<i64>) -> Option<Vec<i64>> {
    let highest = raw.iter().copied().max().filter(|highest| *highest > 0)?;
    Some(raw.into_iter().map(|each| BEST * each / highest).collect())
}
