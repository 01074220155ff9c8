//! Describes a fault that the API server injects into its clients' requests.

use std::time::Duration;

use coracle_proto::v1::{self, FaultEffect, InjectFaultRequest};

/// Something that goes wrong between a client and the API server, such as a conflict or a lost reply.
///
/// Choose the effect with a constructor, narrow it to certain requests with the other methods, and pass it to
/// [`Controls::inject`](crate::Controls::inject).
///
/// A fault fires once, on the first request that matches, unless it is given [`nth`](Self::nth),
/// [`times`](Self::times), a [`probability`](Self::probability) or [`always`](Self::always). Its durations are real
/// time, not the cluster's. A fault that never matches fails the test: see
/// [`Controls::verify`](crate::Controls::verify).
///
/// # Examples
///
/// ```
/// use coracle::{Cluster, Fault};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> coracle::Result<()> {
/// let cluster = Cluster::builder().api_only().start().await?;
/// cluster.inject(Fault::lost_reply().client("operator").verb("create").kind("Pod")).await?;
///
/// // No client called `operator` has created a pod, so the fault has not tested anything.
/// let mistake = cluster.clear_faults().await.unwrap_err();
/// assert!(mistake.to_string().contains("never matched"));
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use = "a fault does nothing until it is injected"]
pub struct Fault(pub(crate) InjectFaultRequest);

impl Fault {
    fn new(effect: FaultEffect, duration: Duration) -> Self {
        let duration_millis = duration.as_micros().div_ceil(1000).try_into().unwrap_or(u64::MAX);
        Self(InjectFaultRequest { effect: effect.into(), duration_millis, ..Default::default() })
    }

    /// An update or a patch gets 409 Conflict and has no effect. Use [`verb`](Self::verb) to choose another kind of write.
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

    /// A watch ends, and can be resumed without loss. An open watch ends at once. A later one ends instead of sending
    /// an event.
    pub fn dropped_watch() -> Self {
        Self::new(FaultEffect::DroppedWatch, Duration::ZERO)
    }

    /// A watch gets 410 in place of its next event. The client has to list again, and never sees that event.
    pub fn expired_watch() -> Self {
        Self::new(FaultEffect::ExpiredWatch, Duration::ZERO)
    }

    /// A watch delays one event, and all that follow it, by this long.
    pub fn lagging_watch(duration: Duration) -> Self {
        Self::new(FaultEffect::LaggingWatch, duration)
    }

    /// Matches only this client: a user name, or the program in a user agent.
    ///
    /// Coracle's own components match only if they are named here.
    pub fn client(self, client: impl Into<String>) -> Self {
        Self(InjectFaultRequest { client: client.into(), ..self.0 })
    }

    /// Matches only this verb, named as in an RBAC role. Call it again to add another verb.
    pub fn verb(mut self, verb: impl Into<String>) -> Self {
        self.0.verbs.push(verb.into());
        self
    }

    /// Matches only this kind or resource, which the cluster must serve: `Pod`, `deployments.apps`, `pods/status`.
    pub fn kind(self, kind: impl Into<String>) -> Self {
        Self(InjectFaultRequest { kind: kind.into(), ..self.0 })
    }

    /// Matches only objects of this name. For a create that has no name, its `generateName` is compared.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self(InjectFaultRequest { name: name.into(), ..self.0 })
    }

    /// Skips the first `nth - 1` matches, so that `nth(3)` fires on the third. 0 is refused.
    ///
    /// [`times`](Self::times), [`probability`](Self::probability) and [`always`](Self::always) apply from that match
    /// on. If it never comes, the fault counts as unmatched.
    pub fn nth(self, nth: u32) -> Self {
        Self(InjectFaultRequest { nth: Some(nth), ..self.0 })
    }

    /// Fires on this many matching requests, and then stops.
    pub fn times(self, times: u32) -> Self {
        Self(InjectFaultRequest { times: Some(times), ..self.0 })
    }

    /// Fires on each match with this probability, above 0 and at most 1. The same seed picks the same matches.
    pub fn probability(self, probability: f64, seed: u64) -> Self {
        Self(InjectFaultRequest { probability: Some(probability), seed, ..self.0 })
    }

    /// Fires on every match until faults are cleared.
    pub fn always(self) -> Self {
        Self(InjectFaultRequest { times: None, probability: Some(1.0), ..self.0 })
    }

    /// Lets the test pass even if no request ever matches.
    pub fn allow_unmatched(self) -> Self {
        Self(InjectFaultRequest { allow_unmatched: true, ..self.0 })
    }
}

/// One fault and what it has done so far, as [`Controls::faults`](crate::Controls::faults) returns it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FaultStatus {
    /// The fault as on the command line, such as `conflict --client="operator" --nth=2`. Its form may change.
    pub description: String,
    /// How many requests or watch events have matched while the fault was active.
    pub matched: u64,
    /// How many of those matches the fault was injected into.
    pub injected: u64,
    /// Whether the fault has fired as many times as it was asked to, and so is no longer active.
    pub exhausted: bool,
    /// Whether the fault is part of [chaos](crate::Controls::chaos).
    pub chaos: bool,
}

impl FaultStatus {
    pub(crate) fn from_proto(status: v1::FaultStatus) -> Self {
        let v1::FaultStatus { description, matched, injected, exhausted, chaos } = status;
        Self { description, matched, injected, exhausted, chaos }
    }
}
