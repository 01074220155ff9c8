//! The API group `storage.k8s.io`.

mod class;
mod csi;

use crate::row::Group;

pub(super) const GROUP: Group = Group {
    name: "storage.k8s.io",
    version: "v1",
    package: "api.storage.v1",
    rows: &[csi::DRIVER, csi::NODE, csi::CAPACITY, class::STORAGE, csi::ATTACHMENT, class::ATTRIBUTES],
};
