//! The API group `networking.k8s.io`.

mod address;
mod ingress;
mod policy;

use crate::row::Group;

pub(super) const GROUP: Group = Group {
    name: "networking.k8s.io",
    version: "v1",
    package: "api.networking.v1",
    rows: &[ingress::CLASS, ingress::ROW, address::IP_ADDRESS, policy::ROW, address::SERVICE_CIDR],
};
