//! `apps`.

mod deployment;
mod replica_set;
pub(crate) mod workload;

use crate::toolkit::Group;

pub(super) const GROUP: Group =
    Group { name: "apps", version: "v1", package: "api.apps.v1", rows: &[deployment::ROW, replica_set::ROW] };
