//! The pod's life cycle as a pure function. From the pod's spec and what the runtime shows, it computes the next
//! actions and the status. It does no I/O, so it is the same for every runtime.

mod conditions;
mod containers;
mod history;
mod state;
mod status;

pub use self::containers::{ContainerKind, PodContainer, grace_period_seconds, pod_containers};
pub(crate) use self::containers::{VOLUME_PREFIX, volume_images};
pub(crate) use self::history::PodHistory;
pub(crate) use self::state::{PodAction, PodState};
pub(crate) use self::status::{DEADLINE_EXCEEDED_MESSAGE, RESIZE_IN_PROGRESS, pod_status, status_patch};

#[cfg(test)]
mod tests;
