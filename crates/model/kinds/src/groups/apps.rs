//! The API group `apps`.

mod controller_revision;
mod daemon_set;
mod deployment;
pub(crate) mod replica_set;
mod stateful_set;
pub(crate) mod workload;

use crate::row::Group;

pub(super) const GROUP: Group = Group {
    name: "apps",
    version: "v1",
    package: "api.apps.v1",
    rows: &[controller_revision::ROW, daemon_set::ROW, deployment::ROW, replica_set::ROW, stateful_set::ROW],
};
