//! One fault: what it matches, and how often it strikes.

use std::sync::Arc;
use std::time::Duration;

use coracle_api::{Result, Status};
use coracle_proto::v1::{FaultEffect, InjectFaultRequest};
use coracle_registry::attributes::Verb::{self, Create, Delete, DeleteCollection, Get, List, Patch, Update, Watch};
use coracle_registry::catalog::{Kinds, ResourceInfo};

use crate::client::{Client, Standing};

const LONGEST_MILLIS: u64 = 24 * 60 * 60 * 1000;
const VERBS: &[Verb] = &[Get, List, Watch, Create, Update, Patch, Delete, DeleteCollection];
const WRITES: &[Verb] = &[Create, Update, Patch, Delete, DeleteCollection];

/// When a fault can strike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    /// A request has been authorized, and nothing has been done.
    Arrived,
    /// A write has changed something, and has not been answered.
    Committed,
    /// A watch is open as a fault is injected.
    Open,
    /// A watch is about to send a change. `is_late` if that has been held back already.
    Event { is_late: bool },
}

pub(crate) struct FaultTarget<'a> {
    pub(crate) stage: Stage,
    pub(crate) client: &'a Client,
    pub(crate) verb: Verb,
    pub(crate) collection: &'a str,
    pub(crate) subresource: &'a str,
    pub(crate) name: &'a str,
}

pub(crate) struct Fault {
    pub(crate) effect: FaultEffect,
    pub(crate) duration: Duration,
    client: String,
    verbs: Vec<Verb>,
    /// Empty for any.
    collections: Vec<Arc<str>>,
    subresource: Option<String>,
    name: String,
    /// `None` for no end.
    left: Option<u32>,
    chance: Option<(f64, fastrand::Rng)>,
    /// Its description, until it first matches. `None` from the start if it need not match.
    pub(crate) unmatched: Option<String>,
}

impl Fault {
    pub(crate) fn new(asked: InjectFaultRequest, kinds: &Kinds) -> Result<Self> {
        let effect = asked.effect();
        let lasts = matches!(effect, FaultEffect::Throttle | FaultEffect::Delay | FaultEffect::LaggingWatch);
        let checks = [
            (effect != FaultEffect::Unspecified, "a fault needs an effect that this server knows"),
            (!lasts || (1..=LONGEST_MILLIS).contains(&asked.duration_millis), "the duration must be from 1ms to 24h"),
            (lasts || asked.duration_millis == 0, "only a throttle, a delay and a lagging watch take a duration"),
            (asked.times != Some(0), "times must be at least 1"),
            (
                asked.probability.is_none_or(|chance| chance > 0.0 && chance <= 1.0),
                "the probability must be above 0 and at most 1",
            ),
        ];
        if let Some((_, why)) = checks.iter().find(|(holds, _)| !holds) {
            return Err(Status::bad_request(why));
        }
        let (kind, subresource) = asked.kind.split_once('/').map_or((&*asked.kind, None), |(a, b)| (a, Some(b)));
        Ok(Self {
            effect,
            unmatched: (!asked.allow_unmatched).then(|| describe(&asked)),
            duration: Duration::from_millis(asked.duration_millis),
            verbs: verbs(effect, &asked.verbs)?,
            collections: if asked.kind.is_empty() { Vec::new() } else { collections(kind, subresource, kinds)? },
            subresource: subresource.map(str::to_owned),
            left: asked.times.or(asked.probability.is_none().then_some(1)),
            chance: asked.probability.map(|chance| (chance, fastrand::Rng::with_seed(asked.seed))),
            client: asked.client,
            name: asked.name,
        })
    }

    /// Counts the strike, if it is one.
    pub(crate) fn strikes(&mut self, target: &FaultTarget) -> bool {
        if !self.matches(target) {
            return false;
        }
        self.unmatched = None;
        let strikes = self.chance.as_mut().is_none_or(|(chance, dice)| dice.f64() < *chance);
        self.left = self.left.map(|left| left.saturating_sub(strikes.into()));
        strikes
    }

    pub(crate) fn is_spent(&self) -> bool {
        self.left == Some(0)
    }

    /// Whether it has a client, a kind, a name or verbs, any of which may be wrong.
    pub(crate) fn is_narrowed(&self) -> bool {
        let has_usual_verbs = verbs(self.effect, &[]).is_ok_and(|usual| usual == self.verbs);
        !(self.client.is_empty() && self.collections.is_empty() && self.name.is_empty() && has_usual_verbs)
    }

    fn matches(&self, target: &FaultTarget) -> bool {
        let is_due = match self.effect {
            FaultEffect::LostReply => target.stage == Stage::Committed,
            FaultEffect::DroppedWatch => matches!(target.stage, Stage::Open | Stage::Event { .. }),
            FaultEffect::ExpiredWatch => matches!(target.stage, Stage::Event { .. }),
            FaultEffect::LaggingWatch => target.stage == Stage::Event { is_late: false },
            _ => target.stage == Stage::Arrived,
        };
        let is_meant = match target.client.standing {
            Standing::Kit => false,
            standing if self.client.is_empty() => standing == Standing::Outsider,
            _ => target.client.is_called(&self.client),
        };
        is_due
            && is_meant
            && self.verbs.contains(&target.verb)
            && (self.collections.is_empty() || self.collections.iter().any(|each| **each == *target.collection))
            && self.subresource.as_ref().is_none_or(|subresource| subresource == target.subresource)
            && (self.name.is_empty() || self.name == target.name)
    }
}

/// As on the command line: `conflict --client="operator"`.
fn describe(asked: &InjectFaultRequest) -> String {
    let effect = asked.effect().as_str_name().trim_start_matches("FAULT_EFFECT_").to_lowercase().replace('_', "-");
    let verbs = asked.verbs.join(",");
    let options = [("client", &asked.client), ("verb", &verbs), ("kind", &asked.kind), ("name", &asked.name)];
    let given = options.iter().filter(|(_, value)| !value.is_empty());
    given.fold(effect, |text, (option, value)| format!("{text} --{option}={value:?}"))
}

fn verbs(effect: FaultEffect, asked: &[String]) -> Result<Vec<Verb>> {
    let (usual, possible): (&[Verb], &[Verb]) = match effect {
        FaultEffect::Conflict => (&[Update, Patch], WRITES),
        FaultEffect::LostReply => (WRITES, WRITES),
        FaultEffect::DroppedWatch | FaultEffect::ExpiredWatch | FaultEffect::LaggingWatch => (&[Watch], &[Watch]),
        _ => (VERBS, VERBS),
    };
    let find = |name: &String| {
        possible.iter().copied().find(|verb| verb.name() == name).ok_or_else(|| {
            let names: Vec<_> = possible.iter().map(|verb| verb.name()).collect();
            Status::bad_request(format_args!("this fault cannot strike the verb {name:?}, only {}", names.join(", ")))
        })
    };
    if asked.is_empty() { Ok(usual.to_vec()) } else { asked.iter().map(find).collect() }
}

fn collections(name: &str, subresource: Option<&str>, kinds: &Kinds) -> Result<Vec<Arc<str>>> {
    let (short, group) = name.split_once('.').map_or((name, None), |(short, group)| (short, Some(group)));
    let is_named = |served: &&Arc<ResourceInfo>| {
        let kind = &served.kind;
        let mut names = [&kind.name, &kind.resource.plural, &kind.singular].into_iter().chain(&kind.short_names);
        group.is_none_or(|group| group == kind.resource.group) && names.any(|each| each.eq_ignore_ascii_case(short))
    };
    let found: Vec<_> = kinds.all().filter(is_named).collect();
    if found.is_empty() {
        let why = format!("no kind or resource is called {name:?}; a custom kind must be defined before its faults");
        return Err(Status::bad_request(why));
    }
    if let Some(missing) = subresource.filter(|part| found.iter().all(|each| each.kind.subresource(part).is_none())) {
        return Err(Status::bad_request(format_args!("{name} has no subresource {missing:?}")));
    }
    Ok(found.into_iter().map(|served| served.collection.clone()).collect())
}
