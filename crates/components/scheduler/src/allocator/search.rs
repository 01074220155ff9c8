//! A backtracking search for the devices that meet a pod's requests on one node.

use coracle_json::Value;
use coracle_objects::View;
use coracle_objects::devices::MAX_DEVICES_PER_CLAIM;

use super::pools::Pool;
use super::requests::{Alternative, Request};
use crate::cluster::{DeviceInfo, Devices, SliceInfo};

/// The search recurses for each device, so this limit keeps a pod with very many claims from overflowing the stack.
const MAX_DEVICES_PER_POD: usize = 1024;

/// Why a search ended without an answer.
#[derive(Debug, PartialEq)]
pub(crate) enum SearchError {
    /// It reached its limit. Another node may still fit.
    TooLong,
    /// Something is wrong with a claim, a class or a pool. Kubernetes then schedules the pod on no node at all.
    Invalid(String),
}

/// A device that the node can reach.
#[derive(Clone, Copy)]
pub(super) struct Candidate<'a> {
    pub(super) slice_info: &'a SliceInfo,
    pub(super) device: &'a DeviceInfo,
    /// The name that the device's pool has twice, if there is one.
    duplicate: Option<&'a str>,
    /// Whether a claim of another pod holds the device.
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
    pub(super) fn new(requests: &'a [Request<'a>], pools: &'p [Pool<'a>], devices: &Devices, steps: usize) -> Self {
        let mut candidates = Vec::new();
        for pool in pools {
            for slice_info in pool.slices.iter().copied() {
                candidates.extend(slice_info.devices.iter().map(|device| Candidate {
                    slice_info,
                    device,
                    duplicate: pool.duplicate,
                    is_taken: devices.is_taken(device),
                }));
            }
        }
        let selected = vec![vec![None; candidates.len()]; requests.iter().map(Vec::len).sum()];
        Self { requests, pools, candidates, selected, picks: Vec::new(), is_hopeless: false, steps_left: steps }
    }

    /// Returns the first solution, in the order of the requests and of the devices.
    pub(super) fn run(&mut self) -> Result<Option<Vec<Pick<'a>>>, SearchError> {
        self.is_hopeless = self.min_free_devices()? > self.candidates.iter().filter(|each| !each.is_taken).count();
        Ok(self.meet_requests_from(0)?.then(|| std::mem::take(&mut self.picks)))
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
            let Pool { driver, name, .. } = pool;
            let problem = format!("asks for all devices, but resource pool {driver}/{name} is currently {state}");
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
            if let Some(name) = candidate.duplicate {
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

    /// Admin access can have any device that its own claim does not have yet.
    fn is_available(&self, alternative: &Alternative, position: usize) -> bool {
        if alternative.spec.admin_access {
            return self.picks_of_claim(alternative).all(|pick| pick.position != position);
        }
        !self.candidates[position].is_taken && self.picks.iter().all(|pick| pick.position != position)
    }

    fn selects(&mut self, alternative: &Alternative, position: usize) -> Result<bool, SearchError> {
        let known = &mut self.selected[alternative.index][position];
        match *known {
            Some(is_selected) => Ok(is_selected),
            None => {
                Ok(*known.insert(alternative.selects(self.candidates[position].device).map_err(SearchError::Invalid)?))
            }
        }
    }

    /// Returns whether the device has each constrained attribute, with the value that the earlier picks have.
    fn meets_constraints(&self, alternative: &Alternative, candidate: &Candidate) -> bool {
        alternative.constraints.iter().all(|constraint| {
            let name = &alternative.claim.spec.devices.constraints[*constraint].match_attribute;
            let value = candidate.attribute(name);
            let earlier =
                self.picks_of_claim(alternative).find(|pick| pick.alternative.constraints.contains(constraint));
            value.is_some() && earlier.is_none_or(|pick| pick.candidate.attribute(name) == value)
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
