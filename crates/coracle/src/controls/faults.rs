//! Making the API server misbehave.

use std::time::Duration;

use coracle_proto::v1::server_control_client::ServerControlClient;
use coracle_proto::v1::{ClearFaultsRequest, FaultEffect, InjectFaultRequest, StartChaosRequest};

use crate::{Controls, Error, Result};

/// Something that goes wrong between a client and the API server, for [`Controls::inject`].
///
/// A fault strikes once, at the first match, unless it is given [`times`](Self::times), a
/// [`probability`](Self::probability) or [`always`](Self::always). Its durations are real time, not the cluster's.
/// One that never matches fails the test: see [`Controls::verify`].
///
/// ```ignore
/// cluster.inject(Fault::lost_reply().client("operator").verb("create").kind("Pod")).await?;
/// ```
#[derive(Clone, Debug)]
#[must_use = "a fault does nothing until it is injected"]
pub struct Fault(InjectFaultRequest);

impl Fault {
    fn new(effect: FaultEffect, duration: Duration) -> Self {
        let duration_millis = duration.as_micros().div_ceil(1000).try_into().unwrap_or(u64::MAX);
        Self(InjectFaultRequest { effect: effect.into(), duration_millis, ..Default::default() })
    }

    /// An update or a patch gets 409 Conflict and is not made. [`verb`](Self::verb) may name any other write.
    pub fn conflict() -> Self {
        Self::new(FaultEffect::Conflict, Duration::ZERO)
    }

    /// A request gets 429, with a `Retry-After` of this long, rounded up to seconds.
    pub fn throttle(retry_after: Duration) -> Self {
        Self::new(FaultEffect::Throttle, retry_after)
    }

    /// A request gets 500 and has no effect.
    pub fn server_error() -> Self {
        Self::new(FaultEffect::ServerError, Duration::ZERO)
    }

    /// A request waits this long before it is served.
    pub fn delay(duration: Duration) -> Self {
        Self::new(FaultEffect::Delay, duration)
    }

    /// A write commits, and its client gets 504. A write that changes nothing is not a match.
    pub fn lost_reply() -> Self {
        Self::new(FaultEffect::LostReply, Duration::ZERO)
    }

    /// A watch ends: at once if it is open now, and otherwise in place of an event. It can be resumed without loss.
    pub fn dropped_watch() -> Self {
        Self::new(FaultEffect::DroppedWatch, Duration::ZERO)
    }

    /// A watch gets 410 in place of its next event. The client has to list again, and never sees that event.
    pub fn expired_watch() -> Self {
        Self::new(FaultEffect::ExpiredWatch, Duration::ZERO)
    }

    /// A watch holds an event, and those behind it, for this long.
    pub fn lagging_watch(duration: Duration) -> Self {
        Self::new(FaultEffect::LaggingWatch, duration)
    }

    /// Only this client: a user name, or the program in a user agent. Coracle's components are spared unless named.
    pub fn client(self, client: impl Into<String>) -> Self {
        Self(InjectFaultRequest { client: client.into(), ..self.0 })
    }

    /// Only this verb, named as in a role. Call it again to add another.
    pub fn verb(mut self, verb: impl Into<String>) -> Self {
        self.0.verbs.push(verb.into());
        self
    }

    /// Only this kind or resource, which must be served: `Pod`, `deployments.apps`, `pods/status`.
    pub fn kind(self, kind: impl Into<String>) -> Self {
        Self(InjectFaultRequest { kind: kind.into(), ..self.0 })
    }

    /// Only objects of this name. A create that has only a `generateName` goes by that prefix.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self(InjectFaultRequest { name: name.into(), ..self.0 })
    }

    /// Strikes this many times and is then spent.
    pub fn times(self, times: u32) -> Self {
        Self(InjectFaultRequest { times: Some(times), ..self.0 })
    }

    /// Strikes each match with this chance, above 0 and at most 1. The same seed picks the same matches.
    pub fn probability(self, probability: f64, seed: u64) -> Self {
        Self(InjectFaultRequest { probability: Some(probability), seed, ..self.0 })
    }

    /// Strikes every match until faults are cleared.
    pub fn always(self) -> Self {
        Self(InjectFaultRequest { times: None, probability: Some(1.0), ..self.0 })
    }

    /// Lets the test pass even if no request ever matches.
    pub fn allow_unmatched(self) -> Self {
        Self(InjectFaultRequest { allow_unmatched: true, ..self.0 })
    }
}

impl Controls {
    /// Puts a fault in force. The kit's own calls never meet it.
    pub async fn inject(&self, fault: Fault) -> Result<()> {
        ServerControlClient::new(self.transport()).inject_fault(fault.0).await?;
        Ok(())
    }

    /// Starts a mix of faults that any correct controller must survive, for every client but the kit and Coracle's
    /// components. With `None` it picks a seed. It returns the seed, and prints it where a failed test shows it.
    pub async fn chaos(&self, seed: impl Into<Option<u64>>) -> Result<u64> {
        let request = StartChaosRequest { seed: seed.into() };
        let seed = ServerControlClient::new(self.transport()).start_chaos(request).await?.into_inner().seed;
        eprintln!("coracle: chaos with seed {seed}");
        Ok(seed)
    }

    /// Removes every fault, stops chaos, and lets go of delayed requests and lagging events.
    ///
    /// It then fails if a fault for some client, verb, kind or name never matched.
    pub async fn clear_faults(&self) -> Result<()> {
        let cleared = ServerControlClient::new(self.transport()).clear_faults(ClearFaultsRequest {}).await?;
        Error::check_mistakes(&cleared.into_inner().unmatched)
    }
}
