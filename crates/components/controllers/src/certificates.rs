//! The controllers that approve, sign and delete CertificateSigningRequests.

pub(crate) mod approver;
pub(crate) mod cleaner;
pub(crate) mod signer;
