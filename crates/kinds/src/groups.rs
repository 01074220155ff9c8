//! The kind table: a module for each API group, and in it a row for each kind.

mod admission_registration;
mod apps;
mod batch;
mod coordination;
pub(crate) mod core;
mod discovery;
mod events;
mod policy;
mod rbac;
mod scheduling;
mod storage;

use crate::toolkit::Group;

/// In the order of discovery.
pub(crate) const ALL: &[Group] = &[
    core::GROUP, //
    apps::GROUP,
    events::GROUP,
    batch::GROUP,
    policy::GROUP,
    rbac::GROUP,
    storage::GROUP,
    admission_registration::GROUP,
    scheduling::GROUP,
    coordination::GROUP,
    discovery::GROUP,
];
