//! The API group `admissionregistration.k8s.io`.

mod expression;
mod matching;
mod policy;
pub(crate) mod webhook;

use crate::row::Group;

pub(super) const GROUP: Group = Group {
    name: "admissionregistration.k8s.io",
    version: "v1",
    package: "api.admissionregistration.v1",
    rows: &[webhook::MUTATING, policy::POLICY, policy::BINDING, webhook::VALIDATING],
};
