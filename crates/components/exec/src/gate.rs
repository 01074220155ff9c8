//! Lets the explorer decide when a controller's program runs inside its pod.
//!
//! The pod does not see these kills and starts. Otherwise each would add to its back-off, and a trial would spend its time
//! waiting for the restart.

use std::fs::File;
use std::io::Write;
use std::sync::{Arc, Weak};

use coracle_api::ObjectKey;
use coracle_containers::container_worker::ContainerWorker;
use tokio::sync::watch;

use crate::process_tree;

/// Holds back the long-running programs of one ServiceAccount. It starts closed.
#[derive(Debug, Default)]
pub struct Gate(watch::Sender<State>);

#[derive(Debug, Default)]
struct State {
    /// The controller's ServiceAccount, and the file for its output. Until this is known, every program waits.
    controller: Option<(ObjectKey, File)>,
    is_open: bool,
    /// How often the gate has been closed.
    closings: u64,
    /// The process above each program that has passed, and the program's worker once it runs.
    programs: Vec<(u32, Weak<ContainerWorker>)>,
    /// How a program has ended by itself, since the gate was opened.
    exit_code: Option<i32>,
}

impl Gate {
    /// Says whose programs are the controller, and where their output is copied to. All others may start now.
    pub fn select(&self, account: ObjectKey, log: File) {
        self.0.send_modify(|state| state.controller = Some((account, log)));
    }

    /// Lets the controller start.
    pub fn open(&self) {
        self.0.send_modify(|state| {
            state.is_open = true;
            state.exit_code = None;
        });
    }

    /// Kills the controller. The signals have been sent when this returns.
    pub fn close(&self) {
        self.0.send_modify(|state| {
            state.is_open = false;
            state.closings += 1;
            for (root, _) in state.programs.drain(..) {
                process_tree::kill_descendants(root);
            }
        });
    }

    /// Returns the processes above the controller's.
    pub fn roots(&self) -> Vec<u32> {
        self.0.borrow().programs.iter().map(|(root, _)| *root).collect()
    }

    /// Returns whether a copy of the controller passes its probes.
    pub fn is_ready(&self) -> bool {
        let state = self.0.borrow();
        state.programs.iter().filter_map(|(_, worker)| worker.upgrade()).any(|worker| worker.health.borrow().ready)
    }

    /// Returns the exit code of a controller that has ended by itself.
    pub fn exit_code(&self) -> Option<i32> {
        self.0.borrow().exit_code
    }

    /// Waits until a program of this ServiceAccount may start. Returns `None` if it is not the controller.
    pub(crate) async fn pass(self: &Arc<Self>, account: &ObjectKey) -> Option<Pass> {
        let is_other = |state: &State| state.controller.as_ref().is_some_and(|(selected, _)| selected != account);
        let mut receiver = self.0.subscribe();
        let state = receiver.wait_for(|state| state.is_open || is_other(state)).await.ok()?;
        (!is_other(&state)).then(|| Pass { gate: self.clone(), closings: state.closings, root: Default::default() })
    }
}

/// One program's permission to run, which lasts until the gate is next closed.
pub(crate) struct Pass {
    gate: Arc<Gate>,
    closings: u64,
    root: std::sync::OnceLock<u32>,
}

impl Pass {
    pub(crate) fn register(&self, root: u32) {
        self.root.get_or_init(|| root);
        self.gate.0.send_modify(|state| state.programs.push((root, Weak::new())));
    }

    pub(crate) fn set_worker(&self, worker: &Arc<ContainerWorker>) {
        self.gate.0.send_modify(|state| {
            let own = state.programs.iter_mut().filter(|(root, _)| self.root.get() == Some(root));
            own.for_each(|(_, slot)| *slot = Arc::downgrade(worker));
        });
    }

    pub(crate) fn copy_output(&self, bytes: &[u8]) {
        if let Some((_, log)) = &self.gate.0.borrow().controller {
            let _ = (&*log).write_all(bytes);
        }
    }

    pub(crate) fn report_exit(&self, code: i32) {
        self.gate.0.send_modify(|state| state.exit_code = Some(code));
    }

    pub(crate) fn is_revoked(&self) -> bool {
        self.gate.0.borrow().closings != self.closings
    }

    pub(crate) async fn revoked(&self) {
        let _ = self.gate.0.subscribe().wait_for(|state| state.closings != self.closings).await;
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        self.gate.0.send_modify(|state| state.programs.retain(|(root, _)| self.root.get() != Some(root)));
    }
}
