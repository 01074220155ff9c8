//! Holds the state that the interceptor and the control service of one server share.

use std::sync::OnceLock;
use std::time::Duration;

use coracle_api::{Clock, Time};
use futures::future::BoxFuture;
use parking_lot::Mutex;

use crate::activity::ClientActivity;
use crate::fault::UnmatchedFault;
use crate::injector::FaultInjector;
use crate::journal::Journal;
use crate::open_watches::OpenWatches;
use crate::recent_writes::{RecentWrite, RecentWrites};
use crate::restore_barrier::RestoreBarrier;

type JumpClock = Box<dyn Fn(Time) -> BoxFuture<'static, anyhow::Result<()>> + Send + Sync>;

/// The faults, the journal and the recent writes of one server. It is the server's interceptor.
#[derive(Default)]
pub struct Controls {
    pub(crate) faults: FaultInjector,
    pub(crate) journal: Mutex<Journal>,
    /// The cluster's clock, for the times in the journal. It is set when the server starts.
    pub(crate) clock: OnceLock<Clock>,
    pub(crate) activity: ClientActivity,
    pub(crate) open_watches: OpenWatches,
    pub(crate) restore_barrier: RestoreBarrier,
    pub(crate) recent_writes: Mutex<RecentWrites>,
    /// Moves the clock for a restore. It is set only if components run in the server's process and share its clock.
    pub(crate) jump_clock: OnceLock<JumpClock>,
}

impl Controls {
    /// Returns the last few hundred writes that changed something, oldest first. Heartbeats are left out.
    pub fn recent_writes(&self) -> Vec<RecentWrite> {
        self.recent_writes.lock().oldest_first()
    }

    /// Returns a number that rises whenever a request that has failed might now succeed: with each write, except those of
    /// heartbeats and Events, and with each fault that is injected and may not be injected the next time.
    pub fn change_count(&self) -> u64 {
        self.recent_writes.lock().change_count + self.faults.transient_injection_count()
    }

    /// Returns how long no external client has had a request in flight. Open watches and Leases do not count.
    pub fn clients_quiet_for(&self) -> Duration {
        self.activity.quiet_for()
    }

    /// Returns a sentence for each fault that has never matched, or whose `nth` match has not come.
    pub fn unmatched_faults(&self) -> Vec<String> {
        self.explain_unmatched(self.faults.unmatched())
    }

    /// Makes a restore move the clock through `jump`, which can wait for the components in the server's process to
    /// react to the new time. Only the first call has an effect.
    pub fn jump_clock_with(
        &self,
        jump: impl Fn(Time) -> BoxFuture<'static, anyhow::Result<()>> + Send + Sync + 'static,
    ) {
        self.jump_clock.get_or_init(|| Box::new(jump));
    }

    /// Returns a sentence for each fault, which says why it has tested nothing.
    pub(crate) fn explain_unmatched(&self, faults: Vec<UnmatchedFault>) -> Vec<String> {
        let explain = |UnmatchedFault { description, match_count, nth }| {
            let matches = if match_count == 1 { "1 match".to_owned() } else { format!("{match_count} matches") };
            let problem = match match_count {
                // The known clients are listed because a mistyped client is the most common cause.
                0 => format!("never matched a request; {}", self.journal.lock().clients_seen()),
                _ if match_count < nth => format!("had only {matches}, so match number {nth} never came"),
                _ => format!("had {matches}, but an older fault was injected in its place"),
            };
            format!("the fault {description} {problem}")
        };
        faults.into_iter().map(explain).collect()
    }
}
