//! The table of built-in kinds. Each API group has a module, and each kind has a [`Row`](crate::row::Row) in it.

pub(crate) mod admission_registration;
mod api_registration;
mod apps;
mod autoscaling;
mod batch;
mod certificates;
mod coordination;
pub(crate) mod core;
mod discovery;
mod events;
mod flow_control;
mod networking;
mod node;
mod policy;
mod rbac;
pub(crate) mod resource;
mod scheduling;
mod storage;
mod storage_migration;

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
    certificates::V1BETA1,
    networking::GROUP,
    networking::V1BETA1,
    policy::GROUP,
    rbac::GROUP,
    storage::GROUP,
    storage::V1BETA1,
    admission_registration::GROUP,
    admission_registration::V1BETA1,
    scheduling::GROUP,
    coordination::GROUP,
    coordination::V1BETA1,
    node::GROUP,
    discovery::GROUP,
    resource::GROUP,
    resource::V1BETA2,
    resource::V1BETA1,
    flow_control::GROUP,
    storage_migration::V1BETA1,
];
