//! Makes and enters Linux's namespaces. Every function must be called before the process has a second thread.
//!
//! The pods' network is a star. Each pod has a veth pair to the router's namespace, which forwards between pods and has
//! no link to the host.

mod mounts;

use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use anyhow::{Context, Result, bail};
use coracle_containers::netlink::{self, LOOPBACK_INDEX};
use ipnet::Ipv4Net;
use rustix::mount::{MountPropagationFlags, mount_change};
use rustix::net::{AddressFamily, SocketType, netdevice};
use rustix::process::{getegid, geteuid, getpid, set_child_subreaper};
use rustix::thread::{UnshareFlags, move_into_link_name_space};

use crate::protocol::{Filesystem, GATEWAY};

const POD_INTERFACE: &str = "eth0";

fn unshare(flags: UnshareFlags) -> rustix::io::Result<()> {
    #[expect(deprecated, reason = "only the flag for file descriptors makes this call unsound, and it is not used")]
    rustix::thread::unshare(flags)
}

/// Enters a new user namespace, in which the user has every right and appears with these IDs.
fn enter_user_namespace(user: u32, group: u32) -> Result<()> {
    let user_map = format!("{user} {} 1", geteuid().as_raw());
    let group_map = format!("{group} {} 1", getegid().as_raw());
    unshare(UnshareFlags::NEWUSER).context("cannot make a user namespace")?;
    for (file, text) in [("setgroups", "deny"), ("uid_map", &user_map), ("gid_map", &group_map)] {
        fs::write(format!("/proc/self/{file}"), text)
            .with_context(|| format!("cannot write the namespace's {file}"))?;
    }
    Ok(())
}

fn enter_network_namespace() -> Result<()> {
    unshare(UnshareFlags::NEWNET).context("cannot make a network namespace")?;
    netlink::set_link_up(LOOPBACK_INDEX)
}

/// Enters a copy of the mount namespace, whose changes the host does not see.
fn enter_mount_namespace() -> Result<()> {
    unshare(UnshareFlags::NEWNS).context("cannot make a mount namespace")?;
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC).context("cannot change mounts")
}

fn join(namespace: &OwnedFd) -> Result<()> {
    move_into_link_name_space(namespace.as_fd(), None).context("cannot enter a namespace")
}

fn own_namespaces(kinds: &[&str]) -> Result<Vec<OwnedFd>> {
    kinds.iter().map(|kind| Ok(File::open(format!("/proc/self/ns/{kind}"))?.into())).collect()
}

/// Moves this process into a new network namespace that has only loopback. Fails if it has a second thread.
pub fn enter_private_network() -> Result<()> {
    enter_user_namespace(geteuid().as_raw(), getegid().as_raw())?;
    enter_network_namespace()
}

/// Returns the router's user and network namespaces.
pub(super) fn set_up_router(services: Ipv4Net) -> Result<Vec<OwnedFd>> {
    enter_user_namespace(0, 0)?;
    // Some hosts allow a user namespace, but no mount in it. That must show before a pod relies on one.
    enter_mount_namespace()?;
    enter_network_namespace()?;
    netlink::add_address(GATEWAY, LOOPBACK_INDEX)?;
    netlink::add_local_route(services)?;
    // Where this setting is read-only, pods still reach each other through their Services.
    let _ = fs::write("/proc/sys/net/ipv4/ip_forward", "1");
    own_namespaces(&["user", "net"])
}

/// Makes a pod's namespaces, links it to the router, and returns what its containers must join.
pub(super) fn set_up_pod(router: &[OwnedFd], hostname: &str, addresses: &[Ipv4Addr]) -> Result<Vec<OwnedFd>> {
    let [users, router_network] = router else { bail!("the request lacks the router's namespaces") };
    join(users)?;
    unshare(UnshareFlags::NEWUTS | UnshareFlags::NEWIPC).context("cannot make the pod's namespaces")?;
    rustix::system::sethostname(hostname.as_bytes()).context("cannot set the host name")?;
    enter_network_namespace()?;
    // containerd does the same, so that a program that is not root can listen on port 443.
    let _ = fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0");
    let namespaces = own_namespaces(&["user", "uts", "ipc", "net"])?;

    let router_interface = format!("pod{}", std::process::id());
    netlink::add_veth_pair(POD_INTERFACE, &router_interface, router_network.as_fd())?;
    set_up_link(POD_INTERFACE, addresses, &[GATEWAY])?;
    netlink::add_gateway_route(Ipv4Net::default(), GATEWAY)?;
    join(router_network)?;
    set_up_link(&router_interface, &[GATEWAY], addresses)?;
    namespaces.last().map(join).transpose()?;
    Ok(namespaces)
}

/// Sets up one end of a veth pair, with its own addresses and those of the other end.
fn set_up_link(name: &str, own: &[Ipv4Addr], other_end: &[Ipv4Addr]) -> Result<()> {
    let interface = netdevice::name_to_index(rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?, name)?;
    netlink::set_link_up(interface)?;
    own.iter().try_for_each(|address| netlink::add_address(*address, interface))?;
    other_end.iter().try_for_each(|address| netlink::add_link_route(*address, interface))
}

/// Returns the one namespace that the containers of a pod on the host's network share.
pub(super) fn set_up_pod_on_host_network() -> Result<Vec<OwnedFd>> {
    enter_user_namespace(0, 0)?;
    enter_mount_namespace()?;
    own_namespaces(&["user"])
}

/// Joins a pod's namespaces. The next child is the first process of a new PID namespace.
pub(super) fn enter_pod(namespaces: &[OwnedFd]) -> Result<()> {
    namespaces.iter().try_for_each(join)?;
    enter_mount_namespace()?;
    unshare(UnshareFlags::NEWPID).context("cannot make a PID namespace")
}

/// Mounts a container's files. A second user namespace then gives it its user, and takes away the right to change them.
pub(super) fn set_up_container(filesystem: &Filesystem, working_dir: &Path) -> Result<()> {
    mounts::set_up(filesystem, working_dir)?;
    enter_user_namespace(filesystem.user, filesystem.group)
}

/// Makes this process the parent of each descendant whose own parent ends, so that none can be lost.
pub(super) fn adopt_orphans() {
    let _ = set_child_subreaper(Some(getpid()));
}
