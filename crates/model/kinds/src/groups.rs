//! The table of built-in kinds. Each API group has a module, and each kind has a [`Row`](crate::row::Row) in it.

pub(crate) mod admission_registration;
mod api_registration;
mod apps;
mod autoscaling;
mod batch;
mod certificates;
mod coordination;
pub(crate) mod core;
pub(crate) mod disabled;
mod discovery;
mod events;
mod flow_control;
mod networking;
mod node;
mod policy;
mod rbac;
mod resource;
mod scheduling;
mod storage;

use crate::row::Group;

/// All groups, in the order in which discovery lists them.
pub(crate) const ALL: &[Group] = &[
    core::GROUP,
    api_registration::GROUP,
    apps::GROUP,
    events::GROUP,
    autoscaling::V2,
    autoscaling::V1,
    batch::GROUP,
    certificates::GROUP,
    networking::GROUP,
    policy::GROUP,
    rbac::GROUP,
    storage::GROUP,
    admission_registration::GROUP,
    scheduling::GROUP,
    coordination::GROUP,
    node::GROUP,
    discovery::GROUP,
    resource::GROUP,
    flow_control::GROUP,
];
