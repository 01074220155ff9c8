//! Lets a test control a machine's simulated containers without writing to their pods.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use coracle_objects::Pod;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::rule::PodRule;

const MAX_IGNORED_ANNOTATIONS: usize = 10;

/// The state that one machine's agent shares with whoever controls it. It outlives a restart of the agent.
#[derive(Debug, Default)]
pub struct Simulation {
    rules: Mutex<Arc<[PodRule]>>,
    /// The commands for each container, by the pod's uid and then by the container's name.
    commands: Mutex<HashMap<String, HashMap<String, ContainerCommands>>>,
    resyncs: watch::Sender<()>,
    /// A message for each of the first few invalid annotations.
    ignored_annotations: Mutex<BTreeSet<String>>,
}

/// A command to a simulated container.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ContainerCommand {
    /// Ends the current instance with this exit code.
    Exit(u8),
    /// Ends the current instance as if it had exceeded its memory limit.
    OutOfMemory,
    /// Makes the container ready or unready. This applies to its later instances too.
    Ready(bool),
}

/// The commands that currently apply to one container.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ContainerCommands {
    /// A command to exit that has not been carried out yet.
    pub(crate) exit: Option<ContainerCommand>,
    pub(crate) ready: Option<bool>,
}

impl Simulation {
    /// Replaces the pod rules. They apply to running containers too.
    pub fn set_rules(&self, rules: Arc<[PodRule]>) {
        *self.rules.lock() = rules;
        self.request_resync();
    }

    /// Gives a command to a container of the pod with this uid. The agent carries it out in the pod's next sync.
    pub fn send_command(&self, uid: &str, container: &str, command: ContainerCommand) {
        let mut all = self.commands.lock();
        let commands = all.entry(uid.to_owned()).or_default().entry(container.to_owned()).or_default();
        match command {
            ContainerCommand::Ready(ready) => commands.ready = Some(ready),
            exit => commands.exit = Some(exit),
        }
        self.request_resync();
    }

    /// Makes the agent sync all its pods, and retry its failed API calls, at once.
    pub fn request_resync(&self) {
        self.resyncs.send_replace(());
    }

    /// Returns a message for each of the first few invalid annotations, for `coracle verify`.
    pub fn ignored_annotations(&self) -> Vec<String> {
        self.ignored_annotations.lock().iter().cloned().collect()
    }

    pub(crate) fn record_ignored_annotation(&self, pod: &Pod, message: &str) {
        let mut messages = self.ignored_annotations.lock();
        if messages.len() < MAX_IGNORED_ANNOTATIONS {
            messages.insert(format!("the pod {}: {message}", pod.metadata.key()));
        }
    }

    /// Returns a receiver that changes at each call of [`Self::request_resync`].
    pub(crate) fn subscribe_to_resyncs(&self) -> watch::Receiver<()> {
        self.resyncs.subscribe()
    }

    pub(crate) fn rules(&self) -> Arc<[PodRule]> {
        self.rules.lock().clone()
    }

    /// Returns the commands for a container. A command to exit is returned only once, so that the next instance lives.
    pub(crate) fn take_commands(&self, uid: &str, container: &str) -> ContainerCommands {
        let mut all = self.commands.lock();
        let commands = all.get_mut(uid).and_then(|pod| pod.get_mut(container));
        commands
            .map(|commands| ContainerCommands { exit: commands.exit.take(), ready: commands.ready })
            .unwrap_or_default()
    }

    /// Drops the commands for a pod that is gone.
    pub(crate) fn forget(&self, uid: &str) {
        self.commands.lock().remove(uid);
    }
}
