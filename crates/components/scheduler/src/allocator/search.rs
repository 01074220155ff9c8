//! A backtracking search for the devices that meet a pod's requests on one node.

use coracle_api::{Gate, Quantity, Version};
use coracle_json::Value;
use coracle_objects::devices::{Device, MAX_DEVICES_PER_CLAIM};
use coracle_objects::{Node, View};
use coracle_placement::selector_matches;

use super::pools::{Pool, amounts};
use super::requests::{Alternative, Request};
use crate::cluster::{DeviceInfo, Devices, SliceInfo};

/// The search recurses for each device, so this limit keeps a pod with very many claims from overflowing the stack.
const MAX_DEVICES_PER_POD: usize = 1024;

/// Why a search ended without an answer.
#[derive(Debug, PartialEq)]
pub(crate) enum SearchError {
    /// It reached its limit. Another node may still fit.
    TooLong,
    /// Nothing was found, and a pool was left out because it is invalid. Another node may still fit.
    InvalidPool,
    /// Something is wrong with a claim, a class or a pool. Kubernetes then schedules the pod on no node at all.
    Invalid(String),
}

/// A device that the node can reach.
#[derive(Clone, Copy)]
pub(super) struct Candidate<'a> {
    pub(super) slice_info: &'a SliceInfo,
    pub(super) device: &'a DeviceInfo,
    pub(super) spec: &'a Device,
    /// The position of the device's pool.
    pool: usize,
    /// Whether a claim of another pod holds the device in a way that leaves nothing of it.
    is_taken: bool,
}

impl<'a> Candidate<'a> {
    /// Returns the attribute `DOMAIN/NAME`.
    fn attribute(&self, name: &str) -> Option<&'a Value> {
        let (domain, name) = name.split_once('/')?;
        self.device.variable["attributes"].get(domain)?.get(name)
    }
}

/// A device that was chosen for a request.
pub(super) struct Pick<'a> {
    pub(super) alternative: &'a Alternative<'a>,
    pub(super) candidate: Candidate<'a>,
    /// The position of the candidate.
    position: usize,
}

pub(super) struct Search<'a, 'p> {
    requests: &'a [Request<'a>],
    pools: &'p [Pool<'a>],
    devices: &'a Devices,
    candidates: Vec<Candidate<'a>>,
    /// For each alternative, whether it selects each candidate. As in Kubernetes, a selector is evaluated only for the
    /// devices that the search reaches, so one that would fail on a later device does no harm.
    selected: Vec<Vec<Option<bool>>>,
    picks: Vec<Pick<'a>>,
    /// Whether the requests need more devices than are free, so that trying other combinations is pointless.
    is_hopeless: bool,
    pub(super) steps_left: usize,
}

impl<'a, 'p> Search<'a, 'p> {
    pub(super) fn new(
        requests: &'a [Request<'a>],
        pools: &'p [Pool<'a>],
        devices: &'a Devices,
        node: &Node,
        steps: usize,
    ) -> Self {
        // From 1.35, a pool that is incomplete or invalid is left out.
        let is_usable = |pool: &Pool| {
            !devices.profile.is_at_least(Version::V1_35) || (pool.is_complete && pool.duplicate.is_none())
        };
        let is_reachable = |spec: &Device| {
            (spec.node_name.is_empty() || spec.node_name == node.metadata.name)
                && spec.node_selector.as_ref().is_none_or(|selector| selector_matches(selector, node))
        };
        let mut candidates = Vec::new();
        for (pool, each) in pools.iter().enumerate().filter(|(_, pool)| is_usable(pool)) {
            for slice_info in each.slices.iter().copied() {
                for (device, spec) in slice_info.devices().filter(|(_, spec)| is_reachable(spec)) {
                    let is_taken = if spec.allow_multiple_allocations {
                        devices.is_taken(device)
                    } else {
                        devices.is_in_use(device)
                    };
                    candidates.push(Candidate { slice_info, device, spec, pool, is_taken });
                }
            }
        }
        let selected = vec![vec![None; candidates.len()]; requests.iter().map(Vec::len).sum()];
        Self {
            requests,
            pools,
            devices,
            candidates,
            selected,
            picks: Vec::new(),
            is_hopeless: false,
            steps_left: steps,
        }
    }

    /// Returns the first solution, in the order of the requests and of the devices.
    pub(super) fn run(&mut self) -> Result<Option<Vec<Pick<'a>>>, SearchError> {
        self.is_hopeless = self.min_free_devices()? > self.candidates.iter().filter(|each| !each.is_taken).count()
            && !self.candidates.iter().any(|each| each.spec.allow_multiple_allocations);
        if self.meet_requests_from(0)? {
            return Ok(Some(std::mem::take(&mut self.picks)));
        }
        if self.devices.profile.is_at_least(Version::V1_35) && self.pools.iter().any(|pool| pool.duplicate.is_some()) {
            return Err(SearchError::InvalidPool);
        }
        Ok(None)
    }

    /// Returns a lower bound on the free devices that a solution takes. Fails if a claim must exceed its size limit.
    fn min_free_devices(&mut self) -> Result<usize, SearchError> {
        let claim_of = |request: &Request| request.first().map(|alternative| alternative.claim_index);
        let mut free = 0_usize;
        let requests = self.requests;
        for of_claim in requests.chunk_by(|one, other| claim_of(one) == claim_of(other)) {
            let mut total = 0_usize;
            for request in of_claim {
                let mut fewest = usize::MAX;
                for alternative in request {
                    fewest = fewest.min(self.count(alternative)?);
                }
                total = total.saturating_add(fewest);
                if !request.iter().any(|alternative| alternative.spec.admin_access) {
                    free = free.saturating_add(fewest);
                }
            }
            if total > MAX_DEVICES_PER_CLAIM
                && let Some(alternative) = of_claim.iter().flatten().next()
            {
                return Err(SearchError::Invalid(format!(
                    "claim {}: number of requested devices {total} exceeds the claim limit of {MAX_DEVICES_PER_CLAIM}",
                    alternative.claim.key()
                )));
            }
        }
        Ok(free)
    }

    /// Returns how many devices the alternative asks for.
    fn count(&mut self, alternative: &Alternative) -> Result<usize, SearchError> {
        if let Some(count) = alternative.spec.count {
            return Ok(count);
        }
        if let Some(pool) = self.pools.iter().find(|pool| !pool.is_complete || pool.duplicate.is_some()) {
            let state = if pool.is_complete { "invalid" } else { "being updated" };
            let problem = format!("asks for all devices, but resource pool {} is currently {state}", pool.id);
            return Err(invalid_request(alternative, &problem));
        }
        let mut count = 0;
        for position in 0..self.candidates.len() {
            count += usize::from(self.selects(alternative, position)?);
        }
        Ok(count)
    }

    /// Picks devices for the requests from `request` on. If that fails, it leaves the picks as they were.
    fn meet_requests_from(&mut self, request: usize) -> Result<bool, SearchError> {
        let requests = self.requests;
        let Some(alternatives) = requests.get(request) else { return Ok(true) };
        let before = self.picks.len();
        for alternative in alternatives {
            self.step()?;
            let count = self.count(alternative)?;
            if count == 0 || count.saturating_add(self.picks_of_claim(alternative).count()) > MAX_DEVICES_PER_CLAIM {
                continue;
            }
            let is_met = match alternative.spec.count {
                Some(count) => self.pick(request, alternative, count, 0)?,
                None => self.pick_all(alternative)? && self.meet_requests_from(request + 1)?,
            };
            if is_met {
                return Ok(true);
            }
            self.picks.truncate(before);
        }
        Ok(false)
    }

    /// Picks `count` more devices for a request among the candidates from `start` on, and then meets the later requests.
    fn pick(
        &mut self,
        request: usize,
        alternative: &'a Alternative<'a>,
        count: usize,
        start: usize,
    ) -> Result<bool, SearchError> {
        if count == 0 {
            return self.meet_requests_from(request + 1);
        }
        for position in start..self.candidates.len() {
            self.step()?;
            let candidate = self.candidates[position];
            if let Some(name) = self.pools[candidate.pool].duplicate {
                let pool = &candidate.slice_info.slice.spec.pool.name;
                return Err(SearchError::Invalid(format!("pool {pool} is invalid: duplicate device name {name}")));
            }
            if !self.is_available(alternative, position)
                || !self.selects(alternative, position)?
                || !self.meets_constraints(alternative, &candidate)
            {
                continue;
            }
            self.picks.push(Pick { alternative, candidate, position });
            if self.pick(request, alternative, count - 1, position + 1)? {
                return Ok(true);
            }
            self.picks.pop();
            if self.is_hopeless || !self.may_find(alternative, count, position + 1) {
                break;
            }
        }
        Ok(false)
    }

    /// Picks every device that the alternative selects. Returns `false` if one of them is not available.
    fn pick_all(&mut self, alternative: &'a Alternative<'a>) -> Result<bool, SearchError> {
        for position in 0..self.candidates.len() {
            self.step()?;
            if !self.selects(alternative, position)? {
                continue;
            }
            if !self.is_available(alternative, position) {
                return Ok(false);
            }
            let candidate = self.candidates[position];
            if !self.meets_constraints(alternative, &candidate) {
                let id = &candidate.device.id;
                let problem = format!("cannot add device {id} because a claim constraint would not be satisfied");
                return Err(invalid_request(alternative, &problem));
            }
            self.picks.push(Pick { alternative, candidate, position });
        }
        Ok(true)
    }

    /// Returns whether `count` of the candidates from `start` on could still be picked for the alternative.
    fn may_find(&self, alternative: &Alternative, count: usize, start: usize) -> bool {
        let mut possible = (start..self.candidates.len()).filter(|position| {
            self.selected[alternative.index][*position] != Some(false)
                && self.is_available(alternative, *position)
                && self.meets_constraints(alternative, &self.candidates[*position])
        });
        possible.nth(count - 1).is_some()
    }

    /// Returns whether the device can be added to the picks. Admin access can have any device that its own claim does
    /// not have yet.
    fn is_available(&self, alternative: &Alternative, position: usize) -> bool {
        let candidate = &self.candidates[position];
        let is_free = if alternative.spec.admin_access {
            self.picks_of_claim(alternative).all(|pick| pick.position != position)
        } else if candidate.spec.allow_multiple_allocations {
            let sharing = self.picks.iter().filter(|pick| pick.position == position).map(|pick| pick.alternative);
            !candidate.is_taken && self.has_capacity(candidate, &Vec::from_iter(sharing.chain([alternative])))
        } else {
            !candidate.is_taken && self.picks.iter().all(|pick| pick.position != position)
        };
        let mut taints = self.devices.taints(&candidate.slice_info.slice, candidate.spec);
        is_free
            && !taints.any(|taint| taint.prevents_allocation(&alternative.spec.tolerations))
            && self.has_counters(position)
    }

    /// Returns whether what other pods have left of the device's capacity is enough for all these alternatives.
    fn has_capacity(&self, candidate: &Candidate, alternatives: &[&Alternative]) -> bool {
        let device = candidate.device;
        let wanted: Option<Vec<_>> = alternatives.iter().map(|alternative| alternative.consumption(device)).collect();
        wanted.is_some_and(|wanted| {
            device.capacity.iter().all(|(name, capacity)| {
                let amounts = wanted.iter().filter_map(|consumption| consumption.get(name));
                amounts.fold(self.devices.consumed(device, name), |sum, amount| sum + *amount) <= capacity.value
            })
        })
    }

    /// Returns whether the pool's counters suffice for the device beside the picks. A device consumes them only once,
    /// however many claims share it.
    fn has_counters(&self, position: usize) -> bool {
        let candidate = &self.candidates[position];
        if candidate.spec.consumes_counters.is_empty() || self.devices.is_in_use(candidate.device) {
            return true;
        }
        let in_pool = self.picks.iter().filter(|pick| pick.candidate.pool == candidate.pool);
        let mut new: Vec<usize> = in_pool.map(|pick| pick.position).chain([position]).collect();
        new.sort_unstable();
        new.dedup();
        let new = new.into_iter().map(|at| &self.candidates[at]).filter(|it| !self.devices.is_in_use(it.device));
        let consumed: Vec<_> = new.flat_map(|it| amounts(it.slice_info, &it.spec.consumes_counters)).collect();
        amounts(candidate.slice_info, &candidate.spec.consumes_counters).all(|(key, _)| {
            let of_counter = consumed.iter().filter(|(other, _)| *other == key);
            let total = of_counter.fold(Quantity::ZERO, |sum, (_, amount)| sum + *amount);
            self.pools[candidate.pool].counters.get(&key).is_some_and(|left| total <= *left)
        })
    }

    /// Returns whether the selectors accept the device, and it has the capacity that the alternative asks for.
    fn selects(&mut self, alternative: &Alternative, position: usize) -> Result<bool, SearchError> {
        if let Some(is_selected) = self.selected[alternative.index][position] {
            return Ok(is_selected);
        }
        let candidate = &self.candidates[position];
        let ignores_capacity = alternative.spec.capacity.requests.is_empty()
            && (!candidate.spec.allow_multiple_allocations || alternative.spec.admin_access);
        let is_selected = alternative.selects(candidate.device).map_err(SearchError::Invalid)?
            && (ignores_capacity || self.has_capacity(candidate, &[alternative]));
        self.selected[alternative.index][position] = Some(is_selected);
        Ok(is_selected)
    }

    /// Returns whether the device has each constrained attribute, with the value that the earlier picks have or, for a
    /// distinct one, with a value that none of them has.
    fn meets_constraints(&self, alternative: &Alternative, candidate: &Candidate) -> bool {
        alternative.constraints.iter().all(|position| {
            let constraint = &alternative.claim.spec.devices.constraints[*position];
            let is_distinct =
                !constraint.distinct_attribute.is_empty() && self.devices.profile.has(Gate::DRAConsumableCapacity);
            let name = if is_distinct { &constraint.distinct_attribute } else { &constraint.match_attribute };
            let value = candidate.attribute(name);
            let mut earlier = (self.picks_of_claim(alternative))
                .filter(|pick| pick.alternative.constraints.contains(position))
                .map(|pick| pick.candidate.attribute(name));
            value.is_some()
                && if is_distinct { earlier.all(|it| it != value) } else { earlier.next().is_none_or(|it| it == value) }
        })
    }

    /// Returns the picks for the alternative's claim, which are the latest ones.
    fn picks_of_claim(&self, alternative: &Alternative) -> impl Iterator<Item = &Pick<'a>> {
        let claim_index = alternative.claim_index;
        self.picks.iter().rev().take_while(move |pick| pick.alternative.claim_index == claim_index)
    }

    fn step(&mut self) -> Result<(), SearchError> {
        let steps_left = self.steps_left.checked_sub(1).filter(|_| self.picks.len() <= MAX_DEVICES_PER_POD);
        self.steps_left = steps_left.ok_or(SearchError::TooLong)?;
        Ok(())
    }
}

fn invalid_request(alternative: &Alternative, problem: &str) -> SearchError {
    SearchError::Invalid(format!("claim {}, request {}: {problem}", alternative.claim.key(), alternative.name))
}
