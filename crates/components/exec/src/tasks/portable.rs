//! What takes the place of `linux` on a system without namespaces.

use std::net::Ipv4Addr;
use std::os::fd::OwnedFd;
use std::path::Path;

use anyhow::Result;
use ipnet::Ipv4Net;

use crate::protocol::Filesystem;

fn unsupported<T>() -> Result<T> {
    anyhow::bail!("only Linux has namespaces")
}

/// Fails, because only Linux has network namespaces.
pub fn enter_private_network() -> Result<()> {
    unsupported()
}

pub(super) fn set_up_router(_: Ipv4Net) -> Result<Vec<OwnedFd>> {
    unsupported()
}

pub(super) fn set_up_pod(_: &[OwnedFd], _: &str, _: &[Ipv4Addr]) -> Result<Vec<OwnedFd>> {
    unsupported()
}

pub(super) fn set_up_pod_on_host_network() -> Result<Vec<OwnedFd>> {
    unsupported()
}

pub(super) fn enter_pod(_: &[OwnedFd]) -> Result<()> {
    unsupported()
}

pub(super) fn set_up_container(_: &Filesystem, _: &Path) -> Result<()> {
    unsupported()
}

pub(super) fn adopt_orphans() {}
