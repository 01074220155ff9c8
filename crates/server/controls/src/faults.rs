//! The faults that are in force.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use coracle_api::{Clock, Result, Revision, Status};
use coracle_proto::v1::FaultEffect;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::client::Client;
use crate::fault::{Fault, FaultTarget};

const MAX_FAULTS: usize = 1000;

#[derive(Default)]
pub(crate) struct Faults {
    /// Spares every request the lock while there is no fault.
    is_armed: AtomicBool,
    state: Mutex<State>,
    injections: watch::Sender<()>,
}

#[derive(Default)]
struct State {
    injected: Vec<Fault>,
    chaos: Vec<Fault>,
    /// For a client whose watch of a collection was expired, the earliest revision from which it may watch again.
    horizons: HashMap<(Arc<Client>, Arc<str>), Revision>,
    cleared: CancellationToken,
}

pub(crate) struct InjectedFault {
    pub(crate) effect: FaultEffect,
    pub(crate) duration: Duration,
    cleared: CancellationToken,
}

impl InjectedFault {
    /// For the fault's duration in real time, or until faults are cleared.
    pub(crate) async fn wait(&self) {
        self.cleared.run_until_cancelled(Clock::system().sleep(self.duration)).await;
    }
}

impl Faults {
    pub(crate) fn inject(&self, fault: Fault) -> Result<()> {
        let mut state = self.state.lock();
        if state.injected.len() == MAX_FAULTS {
            return Err(Status::bad_request(format_args!("{MAX_FAULTS} faults are in force already: clear them")));
        }
        let drops_watches = fault.effect == FaultEffect::DroppedWatch;
        state.injected.push(fault);
        self.is_armed.store(true, Ordering::SeqCst);
        if drops_watches {
            self.injections.send_replace(());
        }
        Ok(())
    }

    pub(crate) fn set_chaos(&self, mix: Vec<Fault>) {
        let mut state = self.state.lock();
        state.chaos = mix;
        self.is_armed.store(true, Ordering::SeqCst);
    }

    /// Returns the descriptions of the faults that never matched, if they may have been mistyped.
    pub(crate) fn clear(&self) -> Vec<String> {
        let mut state = self.state.lock();
        let State { injected, cleared, .. } = std::mem::take(&mut *state);
        cleared.cancel();
        self.is_armed.store(false, Ordering::SeqCst);
        injected.into_iter().filter(Fault::is_narrowed).filter_map(|fault| fault.unmatched).collect()
    }

    /// The descriptions of the faults that have not matched yet.
    pub(crate) fn unmatched(&self) -> Vec<String> {
        self.state.lock().injected.iter().filter_map(|fault| fault.unmatched.clone()).collect()
    }

    /// Tells of each fault that may strike a watch which has nothing to send.
    pub(crate) fn injections(&self) -> watch::Receiver<()> {
        self.injections.subscribe()
    }

    pub(crate) fn strike(&self, target: &FaultTarget) -> Option<InjectedFault> {
        if !self.is_armed.load(Ordering::SeqCst) {
            return None;
        }
        let State { injected, chaos, cleared, .. } = &mut *self.state.lock();
        let mut faults = injected.iter_mut().chain(chaos.iter_mut());
        let (effect, duration) =
            faults.find_map(|fault| fault.strikes(target).then_some((fault.effect, fault.duration)))?;
        injected.retain(|fault| !fault.is_spent());
        self.is_armed.store(!(injected.is_empty() && chaos.is_empty()), Ordering::SeqCst);
        Some(InjectedFault { effect, duration, cleared: cleared.clone() })
    }

    pub(crate) fn expire(&self, watcher: (Arc<Client>, Arc<str>), missed: Revision) {
        let mut state = self.state.lock();
        let horizon = state.horizons.entry(watcher).or_default();
        *horizon = missed.max(*horizon);
    }

    pub(crate) fn horizon(&self, watcher: &(Arc<Client>, Arc<str>)) -> Revision {
        self.state.lock().horizons.get(watcher).copied().unwrap_or_default()
    }
}
