//! Resolves the requests of claims: their classes, their compiled selectors and their constraints.

use std::sync::Arc;

use coracle_cel::{Bindings, Budget, Program};
use coracle_objects::devices::{DeviceClass, ExactDeviceRequest, ResourceClaim};
use coracle_objects::{ResourceList, View};

use crate::cluster::{DeviceInfo, Devices};

/// The ways in which one request can be met, in order of preference.
pub(super) type Request<'a> = Vec<Alternative<'a>>;

/// The `exactly` of a request, or one of its subrequests.
pub(super) struct Alternative<'a> {
    /// A number that no other alternative of the pod has. They count up from zero.
    pub(super) index: usize,
    pub(super) claim: &'a ResourceClaim,
    pub(super) claim_index: usize,
    /// Its position among the alternatives of its request.
    pub(super) rank: usize,
    /// `REQUEST` or `REQUEST/SUBREQUEST`.
    pub(super) name: String,
    pub(super) spec: &'a ExactDeviceRequest,
    pub(super) class: &'a DeviceClass,
    /// The positions of the claim's constraints that apply.
    pub(super) constraints: Vec<usize>,
    /// The selectors of the class, and then those of the request.
    selectors: Vec<Arc<Program>>,
}

impl Alternative<'_> {
    /// Returns whether a list of request names, as in a constraint or a configuration, names this alternative or its
    /// request.
    pub(super) fn is_among(&self, names: &[String]) -> bool {
        let request = self.name.split('/').next().unwrap_or_default();
        names.iter().any(|name| name == request || *name == self.name)
    }

    /// Returns how much of each capacity of the device one allocation takes. Returns `None` if the device lacks a
    /// capacity that is requested, or cannot hand it out in such an amount.
    pub(super) fn consumption(&self, device: &DeviceInfo) -> Option<ResourceList> {
        let requests = &self.spec.capacity.requests;
        if !requests.keys().all(|name| device.capacity.contains_key(name)) {
            return None;
        }
        let capacities = device.capacity.iter();
        capacities.map(|(name, it)| Some((name.clone(), it.consumed_by(requests.get(name).copied())?))).collect()
    }

    /// Returns whether every selector accepts the device. Fails if one that is reached cannot be evaluated.
    pub(super) fn selects(&self, device: &DeviceInfo) -> Result<bool, String> {
        let bindings = Bindings::default().with("device", &device.variable);
        for (position, program) in self.selectors.iter().enumerate() {
            let result = program.evaluate(&bindings, &mut Budget::for_validation()).map_err(|error| error.to_string());
            match result.and_then(|value| value.as_bool().ok_or_else(|| format!("the result {value} is not a bool"))) {
                Ok(true) => {}
                Ok(false) => return Ok(false),
                Err(error) => {
                    let selector = match position.checked_sub(self.class.spec.selectors.len()) {
                        Some(position) => format!("claim {}: selector #{position}", self.claim.key()),
                        None => format!("class {}: selector #{position}", self.class.metadata.name),
                    };
                    return Err(format!("{selector}: CEL runtime error: {error}"));
                }
            }
        }
        Ok(true)
    }
}

/// Returns the requests of all the claims, in order.
pub(super) fn prepare<'a>(claims: &[&'a Arc<ResourceClaim>], devices: &'a Devices) -> Result<Vec<Request<'a>>, String> {
    let mut requests = Vec::new();
    let mut index = 0;
    for (claim_index, claim) in claims.iter().copied().enumerate() {
        for request in claim.requests() {
            let mut alternatives = Vec::new();
            for (rank, spec) in request.alternatives().enumerate() {
                let name =
                    if spec.name.is_empty() { request.name.clone() } else { format!("{}/{}", request.name, spec.name) };
                let class_name = &spec.device_class_name;
                let Some(class) = devices.classes.get(class_name) else {
                    return Err(format!("request {name}: device class {class_name} does not exist"));
                };
                let selectors = class.spec.selectors.iter().chain(&spec.selectors);
                let selectors = selectors.map(|each| devices.program(&each.cel.expression)).collect::<Result<_, _>>();
                let selectors = selectors.map_err(|error| format!("request {name}: CEL compile error: {error}"))?;
                let mut alternative = Alternative {
                    index,
                    claim,
                    claim_index,
                    rank,
                    name,
                    spec,
                    class,
                    constraints: Vec::new(),
                    selectors,
                };
                for (position, constraint) in claim.spec.devices.constraints.iter().enumerate() {
                    if constraint.requests.is_empty() || alternative.is_among(&constraint.requests) {
                        alternative.constraints.push(position);
                    }
                }
                alternatives.push(alternative);
                index += 1;
            }
            requests.push(alternatives);
        }
    }
    Ok(requests)
}
