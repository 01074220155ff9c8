//! Validates one fault, and decides which requests and watch events it is injected into.

use std::sync::Arc;
use std::time::Duration;

use coracle_api::{Result, Status};
use coracle_proto::v1::{FaultEffect, FaultStatus, InjectFaultRequest};
use coracle_registry::attributes::Verb::{self, Create, Delete, DeleteCollection, Get, List, Patch, Update, Watch};
use coracle_registry::catalog::{Kinds, ResourceInfo};

use crate::client::{Client, ClientKind};

const MAX_DURATION_MILLIS: u64 = 24 * 60 * 60 * 1000;
const ALL_VERBS: &[Verb] = &[Get, List, Watch, Create, Update, Patch, Delete, DeleteCollection];
const WRITE_VERBS: &[Verb] = &[Create, Update, Patch, Delete, DeleteCollection];

/// A point in the life of a request at which a fault can be injected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    /// A request has been authorized, and has had no effect yet.
    Authorized,
    /// A write has changed something, and has not been answered.
    Committed,
    /// A watch is open at the moment when a fault is added.
    WatchOpen,
    /// A watch is about to send a change. `is_delayed` is true if a lag has held that change back already.
    WatchEvent { is_delayed: bool },
}

/// The request or watch event that faults are matched against.
pub(crate) struct FaultTarget<'a> {
    pub(crate) stage: Stage,
    pub(crate) client: &'a Client,
    pub(crate) verb: Verb,
    pub(crate) collection: &'a str,
    pub(crate) subresource: &'a str,
    pub(crate) name: &'a str,
}

/// An effect, the requests that it applies to, and how often it has matched and has been injected.
pub(crate) struct Fault {
    pub(crate) effect: FaultEffect,
    pub(crate) duration: Duration,
    /// The user or program to match. If it is empty, every external client matches.
    client: String,
    verbs: Vec<Verb>,
    /// The collections to match. If there are none, every collection matches.
    collections: Vec<Arc<str>>,
    subresource: Option<String>,
    name: String,
    /// The first match, counted from 1, that the fault may be injected into.
    nth: u64,
    /// How many times the fault is injected, or `None` if there is no limit.
    max_injections: Option<u64>,
    /// The probability that a match is injected, and the generator that decides it.
    probability: Option<(f64, fastrand::Rng)>,
    description: String,
    match_count: u64,
    injection_count: u64,
    /// Whether the fault must be reported as a mistake. That ends with the first match that it could be injected into.
    is_unmatched: bool,
}

/// A fault that has had no match that it could be injected into, and so has tested nothing.
pub(crate) struct UnmatchedFault {
    pub(crate) description: String,
    pub(crate) match_count: u64,
    pub(crate) nth: u64,
}

impl Fault {
    /// Validates `request`, and resolves its kind among `kinds`. A mistake gives a 400 status that explains it.
    pub(crate) fn new(request: InjectFaultRequest, kinds: &Kinds) -> Result<Self> {
        let effect = request.effect();
        let takes_duration = matches!(effect, FaultEffect::Throttle | FaultEffect::Delay | FaultEffect::LaggingWatch);
        let checks = [
            (effect != FaultEffect::Unspecified, "a fault needs an effect that this server knows"),
            (
                !takes_duration || (1..=MAX_DURATION_MILLIS).contains(&request.duration_millis),
                "the duration must be from 1ms to 24h",
            ),
            (
                takes_duration || request.duration_millis == 0,
                "only a throttle, a delay and a lagging watch take a duration",
            ),
            (request.times != Some(0), "times must be at least 1"),
            (request.nth != Some(0), "nth must be at least 1, which is the first match"),
            (
                request.probability.is_none_or(|probability| probability > 0.0 && probability <= 1.0),
                "the probability must be above 0 and at most 1",
            ),
        ];
        if let Some((_, message)) = checks.iter().find(|(is_valid, _)| !is_valid) {
            return Err(Status::bad_request(message));
        }
        let (kind, subresource) = request
            .kind
            .split_once('/')
            .map_or((&*request.kind, None), |(kind, subresource)| (kind, Some(subresource)));
        Ok(Self {
            effect,
            description: describe(&request),
            match_count: 0,
            injection_count: 0,
            is_unmatched: !request.allow_unmatched,
            duration: Duration::from_millis(request.duration_millis),
            verbs: parse_verbs(effect, &request.verbs)?,
            collections: if request.kind.is_empty() {
                Vec::new()
            } else {
                resolve_collections(kind, subresource, kinds)?
            },
            subresource: subresource.map(str::to_owned),
            nth: request.nth.map_or(1, u64::from),
            max_injections: request.times.map(u64::from).or(request.probability.is_none().then_some(1)),
            probability: request.probability.map(|probability| (probability, fastrand::Rng::with_seed(request.seed))),
            client: request.client,
            name: request.name,
        })
    }

    /// Returns whether the fault is active and matches `target`, and counts the match if so.
    pub(crate) fn count_match(&mut self, target: &FaultTarget) -> bool {
        let is_match = !self.is_exhausted() && self.matches(target);
        self.match_count += u64::from(is_match);
        is_match
    }

    /// Returns whether the fault is to be injected into the match that it has just counted, and counts the injection.
    pub(crate) fn try_inject(&mut self) -> bool {
        if self.match_count < self.nth {
            return false;
        }
        self.is_unmatched = false;
        let is_injected = self.probability.as_mut().is_none_or(|(probability, random)| random.f64() < *probability);
        self.injection_count += u64::from(is_injected);
        is_injected
    }

    /// Returns whether the fault has been injected as many times as was requested.
    pub(crate) fn is_exhausted(&self) -> bool {
        self.max_injections == Some(self.injection_count)
    }

    /// Returns whether the fault is injected into every match from now on.
    pub(crate) fn is_permanent(&self) -> bool {
        self.max_injections.is_none() && self.probability.as_ref().is_none_or(|(probability, _)| *probability >= 1.0)
    }

    /// Returns the facts for a report, if the fault must match and has not.
    pub(crate) fn unmatched(&self) -> Option<UnmatchedFault> {
        self.is_unmatched.then(|| UnmatchedFault {
            description: self.description.clone(),
            match_count: self.match_count,
            nth: self.nth,
        })
    }

    /// Returns the fault's row in a list of faults.
    pub(crate) fn status(&self, is_chaos: bool) -> FaultStatus {
        FaultStatus {
            description: self.description.clone(),
            matched: self.match_count,
            injected: self.injection_count,
            exhausted: self.is_exhausted(),
            chaos: is_chaos,
        }
    }

    /// Returns whether the fault names a client, a kind, an object, verbs or a later match, any of which may be wrong.
    pub(crate) fn has_selector(&self) -> bool {
        let has_default_verbs = parse_verbs(self.effect, &[]).is_ok_and(|defaults| defaults == self.verbs);
        let names_nothing = self.client.is_empty() && self.collections.is_empty() && self.name.is_empty();
        !(names_nothing && has_default_verbs && self.nth == 1)
    }

    fn matches(&self, target: &FaultTarget) -> bool {
        let matches_stage = match self.effect {
            FaultEffect::LostReply => target.stage == Stage::Committed,
            FaultEffect::DroppedWatch => matches!(target.stage, Stage::WatchOpen | Stage::WatchEvent { .. }),
            FaultEffect::ExpiredWatch => matches!(target.stage, Stage::WatchEvent { .. }),
            FaultEffect::LaggingWatch => target.stage == Stage::WatchEvent { is_delayed: false },
            _ => target.stage == Stage::Authorized,
        };
        let matches_client = match target.client.kind {
            ClientKind::Kit => false,
            kind if self.client.is_empty() => kind == ClientKind::External,
            _ => target.client.has_name(&self.client),
        };
        matches_stage
            && matches_client
            && self.verbs.contains(&target.verb)
            && (self.collections.is_empty() || self.collections.iter().any(|each| **each == *target.collection))
            && self.subresource.as_ref().is_none_or(|subresource| subresource == target.subresource)
            && (self.name.is_empty() || self.name == target.name)
    }
}

/// Describes a fault as the command line would: `conflict --client="operator"`.
fn describe(request: &InjectFaultRequest) -> String {
    let effect = request.effect().as_str_name().trim_start_matches("FAULT_EFFECT_").to_lowercase().replace('_', "-");
    let mut words = vec![effect];
    if request.duration_millis > 0 {
        words.push(format!("{}ms", request.duration_millis));
    }
    let verbs = request.verbs.join(",");
    let options = [("client", &request.client), ("verb", &verbs), ("kind", &request.kind), ("name", &request.name)];
    let set_options = options.iter().filter(|(_, value)| !value.is_empty());
    words.extend(set_options.map(|(option, value)| format!("--{option}={value:?}")));
    words.extend(request.nth.map(|nth| format!("--nth={nth}")));
    words.extend(request.times.map(|times| format!("--times={times}")));
    match request.probability {
        Some(1.0) if request.times.is_none() => words.push("--always".to_owned()),
        Some(probability) => words.push(format!("--probability={probability}")),
        None => {}
    }
    words.join(" ")
}

/// Parses the names of verbs, or returns the default verbs of `effect` if there are none.
fn parse_verbs(effect: FaultEffect, names: &[String]) -> Result<Vec<Verb>> {
    let (defaults, allowed): (&[Verb], &[Verb]) = match effect {
        FaultEffect::Conflict => (&[Update, Patch], WRITE_VERBS),
        FaultEffect::LostReply => (WRITE_VERBS, WRITE_VERBS),
        FaultEffect::DroppedWatch | FaultEffect::ExpiredWatch | FaultEffect::LaggingWatch => (&[Watch], &[Watch]),
        _ => (ALL_VERBS, ALL_VERBS),
    };
    let find = |name: &String| {
        allowed.iter().copied().find(|verb| verb.name() == name).ok_or_else(|| {
            let allowed: Vec<_> = allowed.iter().map(|verb| verb.name()).collect();
            Status::bad_request(format_args!(
                "this fault does not apply to the verb {name:?}, only to {}",
                allowed.join(", ")
            ))
        })
    };
    if names.is_empty() { Ok(defaults.to_vec()) } else { names.iter().map(find).collect() }
}

/// Finds the collections that `name` refers to. As in kubectl, it is a kind, a plural, a singular or a short name, with
/// an optional `.group`.
pub(crate) fn resolve_collections(name: &str, subresource: Option<&str>, kinds: &Kinds) -> Result<Vec<Arc<str>>> {
    let (short_name, group) =
        name.split_once('.').map_or((name, None), |(short_name, group)| (short_name, Some(group)));
    let is_named = |info: &&Arc<ResourceInfo>| {
        let kind = &info.kind;
        let mut names = [&*kind.name, &kind.resource.plural, &kind.singular]
            .into_iter()
            .chain(kind.short_names.iter().map(AsRef::as_ref));
        group.is_none_or(|group| group == kind.resource.group)
            && names.any(|each| each.eq_ignore_ascii_case(short_name))
    };
    let found: Vec<_> = kinds.all().filter(is_named).collect();
    if found.is_empty() {
        let message = format!("no kind or resource is called {name:?}; a custom kind must be defined first");
        return Err(Status::bad_request(message));
    }
    if let Some(missing) = subresource.filter(|part| found.iter().all(|each| each.kind.subresource(part).is_none())) {
        return Err(Status::bad_request(format_args!("{name} has no subresource {missing:?}")));
    }
    Ok(found.into_iter().map(|info| info.collection.clone()).collect())
}
