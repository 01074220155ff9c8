//! A pod's state machine: from its spec and what the runtime shows, the next step and the status. No I/O.

mod conditions;
mod history;
mod status;

use std::time::Duration;

use coracle_api::Time;
use coracle_objects::pod::{Container, Phase, RestartPolicy};
use coracle_objects::{ObjectReference, Pod, Resource};

pub(crate) use self::history::History;
pub(crate) use self::status::status_patch;
use crate::runtime::{Run, Sandbox};

/// How long a failure stays on show before the status says that the container is backing off.
const ON_SHOW: Duration = Duration::from_secs(1);
const DEFAULT_GRACE_SECONDS: i64 = 30;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Step<'a> {
    CreateSandbox,
    Start(Member<'a>),
    Stop { member: Member<'a>, kill_at: Time },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Init,
    Sidecar,
    Main,
}

/// A container, and its part in the pod.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Member<'a> {
    pub spec: &'a Container,
    pub role: Role,
}

impl Member<'_> {
    /// The container, as the subject of an event.
    pub fn reference(self, pod: &Pod) -> ObjectReference {
        let list = if self.role == Role::Main { "containers" } else { "initContainers" };
        ObjectReference { field_path: format!("spec.{list}{{{}}}", self.spec.name), ..pod.reference() }
    }
}

pub fn grace_seconds(pod: &Pod) -> i64 {
    pod.spec.termination_grace_period_seconds.unwrap_or(DEFAULT_GRACE_SECONDS)
}

/// In the order in which they start.
pub fn members(pod: &Pod) -> impl DoubleEndedIterator<Item = Member<'_>> {
    let init = |spec| Member { spec, role: if Container::is_sidecar(spec) { Role::Sidecar } else { Role::Init } };
    let main = |spec| Member { spec, role: Role::Main };
    pod.spec.init_containers.iter().map(init).chain(pod.spec.containers.iter().map(main))
}

pub(crate) struct Situation<'a, 'b> {
    pub(crate) pod: &'a Pod,
    pub(crate) sandbox: Option<&'b Sandbox>,
    pub(crate) history: &'b History,
    pub(crate) now: Time,
}

impl<'a, 'b> Situation<'a, 'b> {
    fn run(&self, member: Member) -> Option<&'b Run> {
        self.sandbox?.run(&member.spec.name)
    }

    fn running(&self, member: Member) -> Option<&'b Run> {
        self.run(member).filter(|run| run.exit.is_none())
    }

    fn mains(&self) -> impl Iterator<Item = Member<'a>> {
        members(self.pod).filter(|member| member.role == Role::Main)
    }

    fn exit_code(&self, member: Member) -> Option<i32> {
        Some(self.run(member)?.exit?.code)
    }

    /// The exit code of a container that will not run again. One that the agent stopped has not had its chance.
    fn final_code(&self, member: Member) -> Option<i32> {
        let code = self.exit_code(member).filter(|_| self.run(member).is_some_and(|run| run.kill_at.is_none()))?;
        let again = match (member.role, self.pod.spec.restart_policy) {
            (Role::Sidecar, _) | (Role::Main, RestartPolicy::Always) => true,
            (_, RestartPolicy::Never) => false,
            _ => code != 0,
        };
        (!again).then_some(code)
    }

    /// Whether the containers have settled the pod's fate by themselves.
    fn is_done(&self) -> bool {
        members(self.pod).any(|it| it.role == Role::Init && self.final_code(it).is_some_and(|code| code != 0))
            || self.mains().all(|main| self.final_code(main).is_some())
    }

    fn deadline(&self) -> Option<Time> {
        Some(self.history.started_at.plus_seconds(self.pod.spec.active_deadline_seconds?))
    }

    pub(crate) fn is_expired(&self) -> bool {
        self.deadline().filter(|deadline| *deadline <= self.now).is_some_and(|deadline| {
            let overran = |main| self.run(main).and_then(|run| run.exit).is_some_and(|exit| exit.at > deadline);
            !self.is_done() || self.mains().any(overran)
        })
    }

    fn eviction(&self) -> Option<&'b str> {
        self.sandbox?.eviction.as_deref()
    }

    fn is_ending(&self) -> bool {
        !self.pod.is_active() || self.is_done() || self.is_expired() || self.eviction().is_some()
    }

    /// The position of the init container that the later ones are waiting for.
    fn awaited(&self) -> Option<usize> {
        let reached = members(self.pod).enumerate().filter(|(_, it)| self.run(*it).is_some()).last();
        let passed = |member: Member| match member.role {
            Role::Init => self.final_code(member) == Some(0),
            Role::Sidecar => self.running(member).is_some_and(|run| !run.starting),
            Role::Main => true,
        };
        let mut rest = members(self.pod).enumerate().skip(reached.map_or(0, |(at, _)| at));
        rest.find(|(_, member)| !passed(*member)).map(|(at, _)| at)
    }

    /// When a container that has exited is to run again.
    fn restart_at(&self, member: Member) -> Option<Time> {
        let run = self.run(member).filter(|_| self.final_code(member).is_none())?;
        let wait = if run.image == member.spec.image { self.history.restart_delay(run) } else { Duration::ZERO };
        Some(run.exit?.at + wait)
    }

    pub(crate) fn backing_off(&self) -> Vec<(Member<'a>, &'b Run)> {
        let waiting = members(self.pod).filter(|it| self.restart_at(*it).is_some_and(|at| at > self.now));
        let waiting: Vec<_> = waiting.filter_map(|member| Some((member, self.run(member)?))).collect();
        if waiting.is_empty() || self.is_ending() { Vec::new() } else { waiting }
    }

    /// The steps that can be taken now, in any order.
    pub(crate) fn steps(&self) -> Vec<Step<'a>> {
        let kill_at = self.pod.metadata.deletion_timestamp.unwrap_or(self.now.plus_seconds(grace_seconds(self.pod)));
        if self.is_ending() {
            return self.shutdown(if self.eviction().is_some() { self.now } else { kill_at });
        }
        if self.sandbox.is_none() {
            return if self.history.sandbox_retry.is_none() { vec![Step::CreateSandbox] } else { Vec::new() };
        }
        let step = |member: Member<'a>| match self.running(member) {
            Some(run) => {
                (run.image != member.spec.image && run.kill_at.is_none()).then_some(Step::Stop { member, kill_at })
            }
            None => {
                let due = self.run(member).is_none() || self.restart_at(member).is_some_and(|at| at <= self.now);
                (due && !self.history.is_waiting(member.spec)).then_some(Step::Start(member))
            }
        };
        members(self.pod).take(self.awaited().map_or(usize::MAX, |at| at + 1)).filter_map(step).collect()
    }

    /// Sidecars stop after all the others, last first.
    fn shutdown(&self, kill_at: Time) -> Vec<Step<'a>> {
        let running = members(self.pod).filter_map(|member| Some((member, self.running(member)?)));
        let (mut sidecars, mut turn): (Vec<_>, Vec<_>) = running.partition(|(it, _)| it.role == Role::Sidecar);
        if turn.is_empty() {
            turn.extend(sidecars.pop());
        }
        let untold = turn.into_iter().filter(|(_, run)| run.kill_at.is_none_or(|told| kill_at < told));
        untold.map(|(member, _)| Step::Stop { member, kill_at }).collect()
    }

    pub(crate) fn phase(&self) -> Phase {
        if self.is_ending() && members(self.pod).all(|member| self.running(member).is_none()) {
            let is_cut_short = self.is_expired() || self.eviction().is_some();
            let succeeded = !is_cut_short && self.mains().all(|main| self.exit_code(main) == Some(0));
            if succeeded { Phase::Succeeded } else { Phase::Failed }
        } else if self.mains().all(|main| self.run(main).is_some()) {
            Phase::Running
        } else {
            Phase::Pending
        }
    }

    /// When a step or the status can next change with nothing but time.
    pub(crate) fn next_look(&self) -> Option<Time> {
        let mut times = vec![self.deadline(), self.history.sandbox_retry];
        // These were read before `now`, and still count if they have passed since.
        let mut retries = Vec::from_iter(self.sandbox.and_then(|sandbox| sandbox.next_change));
        for member in members(self.pod) {
            let exited = self.run(member).and_then(|run| run.exit).map(|exit| exit.at + ON_SHOW);
            times.extend(self.restart_at(member).into_iter().flat_map(|at| [Some(at), exited]));
            if let Some(hold) = self.history.hold(member.spec) {
                retries.extend(hold.retry_at);
                times.push(hold.retry_at.map(|_| hold.since + ON_SHOW));
            }
        }
        times.into_iter().flatten().filter(|time| *time > self.now).chain(retries).min()
    }
}

#[cfg(test)]
mod tests;
