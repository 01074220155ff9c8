//! Holds the active faults of a server, and picks the one to inject into a request.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use coracle_api::{Clock, Result, Revision, Status};
use coracle_proto::v1::{FaultEffect, FaultStatus};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::client::Client;
use crate::fault::{Fault, FaultTarget, UnmatchedFault};

const MAX_FAULTS: usize = 1000;
/// Exhausted faults are kept only to be listed. Beyond this many, the oldest are forgotten.
const MAX_EXHAUSTED_FAULTS: usize = 1000;

/// Identifies the watches that one client has on one collection.
pub(crate) type WatchKey = (Arc<Client>, Arc<str>);

/// The active faults, including those of chaos.
#[derive(Default)]
pub(crate) struct FaultInjector {
    /// Whether any fault is active. While none is, requests skip the lock on `state`.
    has_faults: AtomicBool,
    state: Mutex<State>,
    /// How many times a fault that is not permanent has been injected.
    transient_injections: AtomicU64,
    /// Wakes open watches when a fault is added that drops watches. An idle watch would not notice it otherwise.
    drop_fault_added: watch::Sender<()>,
}

#[derive(Default)]
struct State {
    /// The faults that were added one by one, oldest first, exhausted ones too. They are tried before those of chaos.
    added: Vec<Fault>,
    chaos: Vec<Fault>,
    /// The earliest revision from which a client may resume a watch that a fault has expired. Without this, the client
    /// could resume from where it was, and would not have to list again.
    min_watch_revisions: HashMap<WatchKey, Revision>,
    /// Is cancelled when faults are cleared, which ends every delay.
    cleared: CancellationToken,
}

/// The effect that the caller of [`FaultInjector::try_inject`] must apply.
pub(crate) struct InjectedFault {
    pub(crate) effect: FaultEffect,
    pub(crate) duration: Duration,
    cleared: CancellationToken,
}

impl InjectedFault {
    /// Waits for the fault's duration in real time, or until faults are cleared.
    pub(crate) async fn wait(&self) {
        self.cleared.run_until_cancelled(Clock::system().sleep(self.duration)).await;
    }
}

impl FaultInjector {
    /// Adds a fault, unless there are too many.
    pub(crate) fn add(&self, fault: Fault) -> Result<()> {
        let mut state = self.state.lock();
        let exhausted_count = state.added.iter().filter(|fault| fault.is_exhausted()).count();
        if state.added.len() - exhausted_count == MAX_FAULTS {
            return Err(Status::bad_request(format_args!("{MAX_FAULTS} faults are in force already: clear them")));
        }
        let excess = exhausted_count.saturating_sub(MAX_EXHAUSTED_FAULTS);
        state.added.extract_if(.., |fault| fault.is_exhausted()).take(excess).for_each(drop);
        let drops_watches = fault.effect == FaultEffect::DroppedWatch;
        state.added.push(fault);
        self.has_faults.store(true, Ordering::SeqCst);
        if drops_watches {
            self.drop_fault_added.send_replace(());
        }
        Ok(())
    }

    /// Replaces the faults of chaos.
    pub(crate) fn set_chaos(&self, faults: Vec<Fault>) {
        let mut state = self.state.lock();
        state.chaos = faults;
        self.has_faults.store(true, Ordering::SeqCst);
    }

    /// Removes every fault. Returns those that never matched and may have been mistyped.
    pub(crate) fn clear(&self) -> Vec<UnmatchedFault> {
        let mut state = self.state.lock();
        let State { added, cleared, .. } = std::mem::take(&mut *state);
        cleared.cancel();
        self.has_faults.store(false, Ordering::SeqCst);
        added.iter().filter(|fault| fault.has_selector()).filter_map(Fault::unmatched).collect()
    }

    /// Returns the faults that have not matched yet.
    pub(crate) fn unmatched(&self) -> Vec<UnmatchedFault> {
        self.state.lock().added.iter().filter_map(Fault::unmatched).collect()
    }

    /// Returns the status of each added fault, oldest first, and then of each fault of chaos.
    pub(crate) fn list(&self) -> Vec<FaultStatus> {
        let state = self.state.lock();
        let added = state.added.iter().map(|fault| fault.status(false));
        added.chain(state.chaos.iter().map(|fault| fault.status(true))).collect()
    }

    /// Returns a receiver that is notified each time a fault is added that drops watches.
    pub(crate) fn subscribe_to_drop_faults(&self) -> watch::Receiver<()> {
        self.drop_fault_added.subscribe()
    }

    /// Returns the first fault that is to be injected into `target`, if there is one.
    pub(crate) fn try_inject(&self, target: &FaultTarget) -> Option<InjectedFault> {
        if !self.has_faults.load(Ordering::SeqCst) {
            return None;
        }
        let State { added, chaos, cleared, .. } = &mut *self.state.lock();
        let mut injected = None;
        // Every fault counts the match, even after an older one has been chosen. Otherwise two faults for the second
        // and the third match would be injected into the second and the fourth.
        for fault in added.iter_mut().chain(chaos.iter_mut()) {
            if fault.count_match(target) && injected.is_none() && fault.try_inject() {
                self.transient_injections.fetch_add((!fault.is_permanent()).into(), Ordering::SeqCst);
                injected =
                    Some(InjectedFault { effect: fault.effect, duration: fault.duration, cleared: cleared.clone() });
            }
        }
        if injected.is_some() && chaos.is_empty() && added.iter().all(Fault::is_exhausted) {
            self.has_faults.store(false, Ordering::SeqCst);
        }
        injected
    }

    pub(crate) fn transient_injection_count(&self) -> u64 {
        self.transient_injections.load(Ordering::SeqCst)
    }

    /// Records that a fault expired a watch in place of the event at revision `missed`.
    pub(crate) fn expire_watch(&self, key: WatchKey, missed: Revision) {
        let mut state = self.state.lock();
        let min_revision = state.min_watch_revisions.entry(key).or_default();
        *min_revision = missed.max(*min_revision);
    }

    /// Returns the earliest revision after which the client may start a watch of the collection.
    pub(crate) fn min_watch_revision(&self, key: &WatchKey) -> Revision {
        self.state.lock().min_watch_revisions.get(key).copied().unwrap_or_default()
    }
}
