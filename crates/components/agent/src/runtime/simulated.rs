//! Containers that do what their pod's annotations say, and run nothing.

mod console;
mod script;

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use anyhow::Context;
use coracle_api::{Clock, Time};
use coracle_objects::Pod;
use coracle_objects::pod::{Container, ContainerStatus};
use futures::FutureExt;
use futures::future::ready;
use parking_lot::Mutex;

use self::script::Script;
pub(crate) use self::script::check_setting;
use super::{Exit, Pull, Run, Runtime, RuntimeFuture, Sandbox};
use crate::Simulation;

pub(crate) struct Simulated {
    clock: Clock,
    simulation: Arc<Simulation>,
    /// By the pod's uid.
    sandboxes: Mutex<HashMap<String, (IpAddr, Vec<Process>)>>,
}

struct Process {
    run: Run,
    asked_to_stop: Option<Time>,
    /// When it was going to exit, at the last look.
    foreseen: Option<Time>,
}

impl Process {
    fn new(run: Run) -> Self {
        Self { run, asked_to_stop: None, foreseen: None }
    }

    /// The pod's status is all that a simulated container leaves behind, and all that a new agent needs.
    fn recovered(status: &ContainerStatus) -> Option<Self> {
        Run::recovered(status).map(Self::new)
    }

    /// Plays the script up to `now`, and returns when its next change is due.
    fn advance(&mut self, script: &Script, now: Time) -> Option<Time> {
        let run = &mut self.run;
        if run.exit.is_some() {
            return None;
        }
        let stopped = self.asked_to_stop.zip(run.kill_at).map(|(asked, kill_at)| script.stopped(asked, kill_at));
        let exit = script.exit(run.started_at).into_iter().chain(stopped).min_by_key(|exit| exit.at);
        if let Some(exit) = exit.filter(|exit| exit.at <= now) {
            // A script that was changed cannot end a container in the past.
            let at = if self.foreseen == Some(exit.at) { exit.at } else { now };
            (run.exit, run.ready) = (Some(Exit { at, ..exit }), false);
            return None;
        }
        self.foreseen = exit.map(|exit| exit.at);
        let ready_at = script.ready_at(run.started_at);
        run.ready = ready_at.is_some_and(|at| at <= now);
        self.foreseen.into_iter().chain(ready_at.filter(|_| !run.ready)).min()
    }
}

impl Simulated {
    pub(crate) fn new(clock: Clock, simulation: Arc<Simulation>) -> Self {
        Self { clock, simulation, sandboxes: Mutex::default() }
    }

    fn observe(&self, pod: &Pod) -> Option<Sandbox> {
        let (mut sandboxes, now) = (self.sandboxes.lock(), self.clock.now());
        if !sandboxes.contains_key(&pod.metadata.uid) && !pod.is_finished() {
            let statuses = pod.status.init_container_statuses.iter().chain(&pod.status.container_statuses);
            let recovered = (pod.status.pod_ip.parse().ok()?, statuses.filter_map(Process::recovered).collect());
            sandboxes.insert(pod.metadata.uid.clone(), recovered);
        }
        let (ip, processes) = sandboxes.get_mut(&pod.metadata.uid)?;
        let rules = self.simulation.rules();
        let changes = processes.iter_mut().filter_map(|process| {
            let name = &process.run.container;
            let script = Script::of(pod, name, &rules).obeying(self.simulation.take_orders(&pod.metadata.uid, name));
            process.advance(&script, now)
        });
        let next_change = changes.min();
        Some(Sandbox {
            ip: *ip,
            runs: processes.iter().map(|it| it.run.clone()).collect(),
            next_change,
            eviction: None,
        })
    }

    fn change(&self, pod: &Pod, change: impl FnOnce(&mut Vec<Process>)) -> RuntimeFuture<'_> {
        let mut sandboxes = self.sandboxes.lock();
        let changed = sandboxes.get_mut(&pod.metadata.uid).map(|(_, processes)| change(processes));
        ready(changed.context("the pod has no sandbox")).boxed()
    }
}

fn image_id(image: &str) -> String {
    if image.contains('@') {
        return image.to_owned();
    }
    let repository = image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(image, |(name, _)| name);
    let digest = ring::digest::digest(&ring::digest::SHA256, image.as_bytes());
    let digest: String = digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
    format!("{repository}@sha256:{digest}")
}

impl Runtime for Simulated {
    fn version(&self) -> &str {
        concat!("simulated://", env!("CARGO_PKG_VERSION"))
    }

    fn complaints(&self, pod: &Pod) -> Vec<String> {
        let complaints = script::complaints(pod);
        complaints.iter().for_each(|complaint| self.simulation.note_ignored_annotation(pod, complaint));
        complaints
    }

    fn inspect<'a>(&'a self, pod: &'a Pod) -> RuntimeFuture<'a, Option<Sandbox>> {
        ready(Ok(self.observe(pod))).boxed()
    }

    fn create_sandbox<'a>(&'a self, pod: &'a Pod, ip: IpAddr) -> RuntimeFuture<'a> {
        self.sandboxes.lock().insert(pod.metadata.uid.clone(), (ip, Vec::new()));
        ready(Ok(())).boxed()
    }

    /// No image is kept, so that a pod's events do not depend on the pods before it.
    fn has_image<'a>(&'a self, container: &'a Container) -> RuntimeFuture<'a, bool> {
        ready(Ok(container.image_pull_policy == "Never")).boxed()
    }

    fn pull<'a>(&'a self, pod: &'a Pod, container: &'a Container) -> RuntimeFuture<'a, Pull> {
        let script = Script::of(pod, &container.name, &self.simulation.rules());
        ready(script.pull_error.map_or(Ok(Pull::Done), |error| Err(anyhow::anyhow!(error)))).boxed()
    }

    fn start<'a>(&'a self, pod: &'a Pod, container: &'a Container) -> RuntimeFuture<'a> {
        self.change(pod, |processes| {
            let last = processes.iter().position(|it| it.run.container == container.name);
            let last = last.map(|at| processes.swap_remove(at).run);
            processes.reserve_exact(1);
            processes.push(Process::new(Run {
                container: container.name.clone(),
                id: format!("simulated://{:032x}{:032x}", fastrand::u128(..), fastrand::u128(..)),
                image: container.image.clone(),
                image_id: image_id(&container.image),
                restarts: last.as_ref().map_or(0, |last| last.restarts.saturating_add(1)),
                started_at: self.clock.now(),
                previous: last.and_then(|last| last.terminated()).map(Box::new),
                ..Run::default()
            }));
        })
    }

    fn stop<'a>(&'a self, pod: &'a Pod, container: &'a Container, kill_at: Time) -> RuntimeFuture<'a> {
        self.change(pod, |processes| {
            for process in processes.iter_mut().filter(|it| it.run.container == container.name) {
                process.asked_to_stop.get_or_insert(self.clock.now());
                process.run.kill_at = Some(kill_at);
            }
        })
    }

    fn remove<'a>(&'a self, uid: &'a str) -> RuntimeFuture<'a> {
        self.sandboxes.lock().remove(uid);
        self.simulation.forget(uid);
        ready(Ok(())).boxed()
    }
}
