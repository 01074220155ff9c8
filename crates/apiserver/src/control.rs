//! The test controls: faults, the journal and snapshots.

mod chaos;
mod fault;
mod faults;
mod journal;
mod loading;
mod restore;
mod role;
mod service;
mod snapshot;
mod visit;
mod watch;
mod writes;

use parking_lot::Mutex;

pub(crate) use self::service::Service;
pub(crate) use self::visit::{Visit, committed, finish, named, needs};
pub(crate) use self::watch::disturb;
pub use self::writes::RecentWrite;

/// All that the controls remember.
#[derive(Default)]
pub(crate) struct Controls {
    faults: faults::Faults,
    journal: Mutex<journal::Journal>,
    loading: loading::Loading,
    pub(crate) writes: Mutex<writes::Writes>,
}
