//! A pod's containers, in the order in which they start.

use coracle_objects::pod::Container;
use coracle_objects::{ObjectReference, Pod, Resource};

const DEFAULT_GRACE_SECONDS: i64 = 30;
/// How the name of a volume's image begins among those of the containers, none of which can have a dot.
pub(crate) const VOLUME_PREFIX: &str = "volume.";

/// The part that a container plays in its pod.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ContainerKind {
    /// An init container, which must succeed before the next container starts.
    Init,
    /// An init container with `restartPolicy: Always`, which keeps running beside the regular ones.
    Sidecar,
    /// One of `spec.containers`.
    Regular,
    /// One of `spec.ephemeralContainers`. It runs once, and has no part in the pod's phase or readiness.
    Ephemeral,
}

impl ContainerKind {
    /// Returns the field of the pod's spec that lists such containers.
    pub(super) fn list(self) -> &'static str {
        match self {
            Self::Init | Self::Sidecar => "initContainers",
            Self::Regular => "containers",
            Self::Ephemeral => "ephemeralContainers",
        }
    }
}

/// A container's spec, and the part that it plays in its pod.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PodContainer<'a> {
    /// The container, from the pod's spec.
    pub spec: &'a Container,
    /// Which list it is in, and whether it is a sidecar.
    pub kind: ContainerKind,
}

impl PodContainer<'_> {
    /// Returns a reference to this container, for the `involvedObject` of an event.
    pub fn reference(self, pod: &Pod) -> ObjectReference {
        let list = self.kind.list();
        ObjectReference { field_path: format!("spec.{list}{{{}}}", self.spec.name), ..pod.reference() }
    }
}

/// Returns how long the pod's containers have to stop before they are killed.
pub fn grace_period_seconds(pod: &Pod) -> i64 {
    pod.spec.termination_grace_period_seconds.unwrap_or(DEFAULT_GRACE_SECONDS)
}

/// Returns the pod's containers in the order in which they start.
pub fn pod_containers(pod: &Pod) -> impl DoubleEndedIterator<Item = PodContainer<'_>> {
    let init = |spec| PodContainer {
        spec,
        kind: if Container::is_sidecar(spec) { ContainerKind::Sidecar } else { ContainerKind::Init },
    };
    let regular = |spec| PodContainer { spec, kind: ContainerKind::Regular };
    let ephemeral = |spec| PodContainer { spec, kind: ContainerKind::Ephemeral };
    let declared = pod.spec.init_containers.iter().map(init).chain(pod.spec.containers.iter().map(regular));
    declared.chain(pod.spec.ephemeral_containers.iter().map(ephemeral))
}

/// Returns the images of the volumes that the container mounts. Each has the form of a container that never starts,
/// so that a runtime pulls it like any other image.
pub(crate) fn volume_images(pod: &Pod, container: &Container) -> Vec<Container> {
    let is_mounted = |name: &str| container.volume_mounts.iter().any(|mount| mount.name == name);
    let images = pod.spec.volumes.iter().filter_map(|volume| {
        let source = volume.image.as_ref().filter(|_| is_mounted(&volume.name))?;
        Some(Container {
            name: format!("{VOLUME_PREFIX}{}", volume.name),
            image: source.reference.clone(),
            image_pull_policy: source.pull_policy.clone(),
            ..Container::default()
        })
    });
    images.collect()
}
