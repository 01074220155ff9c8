//! The kind table: a module for each API group, and in it a row for each kind.

mod apps;
mod batch;
mod coordination;
pub(crate) mod core;
mod events;
mod scheduling;

use crate::toolkit::Group;

/// In the order of discovery.
pub(crate) const ALL: &[Group] = &[
    core::GROUP, //
    apps::GROUP,
    events::GROUP,
    batch::GROUP,
    scheduling::GROUP,
    coordination::GROUP,
];
