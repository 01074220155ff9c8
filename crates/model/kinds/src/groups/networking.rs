//! The API group `networking.k8s.io`.

mod address;
mod ingress;
mod policy;

use coracle_api::ResourceId;

use crate::row::Group;

pub(super) const GROUP: Group = Group {
    name: "networking.k8s.io",
    version: "v1",
    package: "api.networking.v1",
    rows: &[ingress::CLASS, ingress::ROW, address::IP_ADDRESS, policy::ROW, address::SERVICE_CIDR],
};

pub(super) const V1BETA1: Group = Group {
    version: "v1beta1",
    package: "api.networking.v1beta1",
    rows: &[address::IP_ADDRESS.beta(&IP_ADDRESSES, 34), address::SERVICE_CIDR.beta(&SERVICE_CIDRS, 34)],
    ..GROUP
};

static IP_ADDRESSES: ResourceId = ResourceId::of(GROUP.name, "v1", address::IP_ADDRESS.plural);
static SERVICE_CIDRS: ResourceId = ResourceId::of(GROUP.name, "v1", address::SERVICE_CIDR.plural);
