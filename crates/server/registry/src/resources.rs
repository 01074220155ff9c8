//! The identifiers of the built-in resources that several modules refer to.

use coracle_api::ResourceId;

/// The PersistentVolumeClaim resource.
pub const CLAIMS: ResourceId = ResourceId::of("", "v1", "persistentvolumeclaims");
/// The Namespace resource.
pub const NAMESPACES: ResourceId = ResourceId::of("", "v1", "namespaces");
/// The Node resource.
pub const NODES: ResourceId = ResourceId::of("", "v1", "nodes");
/// The Pod resource.
pub const PODS: ResourceId = ResourceId::of("", "v1", "pods");
/// The Service resource.
pub const SERVICES: ResourceId = ResourceId::of("", "v1", "services");
/// The PriorityClass resource.
pub const PRIORITY_CLASSES: ResourceId = ResourceId::of("scheduling.k8s.io", "v1", "priorityclasses");
/// The Secret resource.
pub const SECRETS: ResourceId = ResourceId::of("", "v1", "secrets");
