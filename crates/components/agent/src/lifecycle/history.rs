//! What the agent remembers about a pod beyond what the runtime shows: its failures, and how long to wait after them.

use std::collections::BTreeMap;
use std::time::Duration;

use coracle_api::Time;
use coracle_objects::pod::Container;

use crate::runtime::Run;

const FIRST_DELAY: Duration = Duration::from_secs(10);
const LONGEST_DELAY: Duration = Duration::from_secs(300);
/// A run this long wipes out the crashes before it.
const CLEAN_RUN: Duration = Duration::from_secs(600);

#[derive(Debug, Default)]
pub(crate) struct History {
    pub(crate) started_at: Time,
    /// Set while the sandbox cannot be made.
    pub(crate) sandbox_retry: Option<Time>,
    /// By container: restarts in a row.
    streaks: BTreeMap<String, u32>,
    holds: BTreeMap<String, Hold>,
    /// The containers whose images are on their way, and whether this look has asked after each.
    pulls: BTreeMap<String, bool>,
}

/// Why a container that is due cannot start.
#[derive(Debug)]
pub(crate) struct Hold {
    pub(super) reason: &'static str,
    pub(super) message: String,
    pub(super) since: Time,
    /// Without one, the next look tries again.
    pub(super) retry_at: Option<Time>,
    image: String,
    failures: u32,
    in_force: bool,
}

/// Nothing at first, then 10 s, doubling up to 5 minutes.
fn delay(failures: u32) -> Duration {
    let doubled = |times| FIRST_DELAY.saturating_mul(2_u32.saturating_pow(times)).min(LONGEST_DELAY);
    failures.checked_sub(1).map_or(Duration::ZERO, doubled)
}

impl History {
    pub(crate) fn new(started_at: Time) -> Self {
        Self { started_at, ..Self::default() }
    }

    fn streak(&self, run: &Run) -> u32 {
        let clean = run.exit.is_some_and(|exit| exit.at.since(run.started_at) > CLEAN_RUN);
        self.streaks.get(&run.container).filter(|_| !clean).copied().unwrap_or(0)
    }

    pub(super) fn restart_delay(&self, run: &Run) -> Duration {
        delay(self.streak(run))
    }

    pub(crate) fn started(&mut self, container: &Container, last: Option<&Run>) {
        self.holds.remove(&container.name);
        match last.filter(|last| last.image == container.image) {
            Some(last) => self.streaks.insert(container.name.clone(), self.streak(last).saturating_add(1)),
            None => self.streaks.remove(&container.name),
        };
    }

    pub(super) fn hold(&self, container: &Container) -> Option<&Hold> {
        self.holds.get(&container.name).filter(|hold| hold.in_force && hold.image == container.image)
    }

    /// Whether this look can do no more to start the container.
    pub(super) fn is_waiting(&self, container: &Container) -> bool {
        self.hold(container).is_some() || self.pulls.get(&container.name) == Some(&true)
    }

    pub(crate) fn pulling(&mut self, container: &Container) {
        self.pulls.insert(container.name.clone(), true);
    }

    /// Forgets the container's pull, and says if there was one.
    pub(crate) fn take_pull(&mut self, container: &Container) -> bool {
        self.pulls.remove(&container.name).is_some()
    }

    /// Holds the container until the next look, or with `back_off` for a growing delay. Returns whether that is news.
    pub(crate) fn failed(
        &mut self,
        container: &Container,
        (reason, message): (&'static str, &str),
        back_off: bool,
        now: Time,
    ) -> bool {
        let before = self.holds.get(&container.name).filter(|it| it.reason == reason && it.image == container.image);
        let failures = before.map_or(1, |before| before.failures.saturating_add(1));
        let news = back_off || before.is_none_or(|before| before.message != message);
        let (message, image) = (message.to_owned(), container.image.clone());
        let retry_at = back_off.then(|| now + delay(failures));
        let hold = Hold { reason, message, since: now, retry_at, image, failures, in_force: true };
        self.holds.insert(container.name.clone(), hold);
        news
    }

    /// Begins a new look, in which whatever is due is tried again.
    pub(crate) fn lift_holds(&mut self, now: Time) {
        self.sandbox_retry = None;
        self.pulls.values_mut().for_each(|asked| *asked = false);
        self.holds.values_mut().for_each(|hold| hold.in_force = hold.retry_at.is_some_and(|at| now < at));
    }
}
