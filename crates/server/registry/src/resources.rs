//! The identifiers of the built-in resources that several modules refer to.

use coracle_api::ResourceId;

pub const CLAIMS: ResourceId = ResourceId::of("", "v1", "persistentvolumeclaims");
pub const NAMESPACES: ResourceId = ResourceId::of("", "v1", "namespaces");
pub const NODES: ResourceId = ResourceId::of("", "v1", "nodes");
pub const PODS: ResourceId = ResourceId::of("", "v1", "pods");
pub const SERVICES: ResourceId = ResourceId::of("", "v1", "services");
pub const PRIORITY_CLASSES: ResourceId = ResourceId::of("scheduling.k8s.io", "v1", "priorityclasses");
pub const SECRETS: ResourceId = ResourceId::of("", "v1", "secrets");
