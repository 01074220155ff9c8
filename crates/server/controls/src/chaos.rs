//! Defines chaos, which is a mix of random faults that any correct controller must survive.

use coracle_api::Result;
use coracle_proto::v1::{FaultEffect, InjectFaultRequest};
use coracle_registry::catalog::Kinds;

use crate::fault::Fault;

/// Each row has an effect, its probability, its duration in milliseconds, and its verbs (empty for its default verbs).
const MIX: [(FaultEffect, f64, u64, &[&str]); 8] = [
    // Kubernetes retries a patch itself, so only an update can meet a conflict that its client did not ask for.
    (FaultEffect::Conflict, 0.1, 0, &["update"]),
    (FaultEffect::Throttle, 0.02, 1000, &[]),
    (FaultEffect::ServerError, 0.05, 0, &[]),
    (FaultEffect::Delay, 0.1, 50, &[]),
    (FaultEffect::LostReply, 0.1, 0, &[]),
    (FaultEffect::DroppedWatch, 0.05, 0, &[]),
    (FaultEffect::ExpiredWatch, 0.05, 0, &[]),
    (FaultEffect::LaggingWatch, 0.1, 100, &[]),
];

/// Builds the faults of chaos. Each has a seed of its own, derived from `seed`, so that a run can be repeated.
pub(crate) fn faults(seed: u64, kinds: &Kinds) -> Result<Vec<Fault>> {
    let mut seeds = fastrand::Rng::with_seed(seed);
    let requests = MIX.map(|(effect, probability, duration_millis, verbs)| InjectFaultRequest {
        effect: effect.into(),
        duration_millis,
        verbs: verbs.iter().map(ToString::to_string).collect(),
        probability: Some(probability),
        seed: seeds.u64(..),
        ..Default::default()
    });
    requests.into_iter().map(|request| Fault::new(request, kinds)).collect()
}
