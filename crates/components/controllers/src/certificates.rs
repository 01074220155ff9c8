//! The controllers that approve, sign and delete CertificateSigningRequests, and those of the group's other kinds.

pub(crate) mod approver;
pub(crate) mod cleaner;
pub(crate) mod pod_request_cleaner;
pub(crate) mod signer;
pub(crate) mod trust_bundle_publisher;
