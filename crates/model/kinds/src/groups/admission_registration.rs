//! The API group `admissionregistration.k8s.io`.

mod expression;
mod matching;
mod mutating_policy;
mod policy;
pub(crate) mod webhook;

use crate::row::Group;

pub(super) const GROUP: Group = Group {
    name: "admissionregistration.k8s.io",
    version: "v1",
    package: "api.admissionregistration.v1",
    rows: &[
        mutating_policy::POLICY,
        mutating_policy::BINDING,
        webhook::MUTATING,
        policy::POLICY,
        policy::BINDING,
        webhook::VALIDATING,
    ],
};

pub(super) const V1BETA1: Group = Group {
    version: "v1beta1",
    package: "api.admissionregistration.v1beta1",
    rows: &[mutating_policy::BETA_POLICY, mutating_policy::BETA_BINDING],
    ..GROUP
};
