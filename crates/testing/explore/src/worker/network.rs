//! Gives a worker a network of its own, so that controllers with a fixed port can run side by side.

use std::fs;

use anyhow::{Context, Result, ensure};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketType};
use rustix::process::{getegid, geteuid};
use rustix::thread::UnshareFlags;

/// Moves this process into a new network namespace that has only loopback. Fails if it has a second thread.
pub fn enter_network_namespace() -> Result<()> {
    let user = geteuid().as_raw();
    let group = getegid().as_raw();
    // A new user namespace gives an ordinary user the right to make a network namespace.
    #[expect(deprecated, reason = "only the flag for file descriptors makes this call unsound, and it is not used")]
    rustix::thread::unshare(UnshareFlags::NEWUSER | UnshareFlags::NEWNET).context("cannot make a user namespace")?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
    bring_loopback_up().context("cannot bring up the loopback interface")
}

/// Does what `ip link set lo up` does, since a machine may not have that program.
fn bring_loopback_up() -> Result<()> {
    const RTM_NEWLINK: u16 = 16;
    const REQUEST_WITH_ACK: u16 = 1 | 4;
    const LOOPBACK_INDEX: u32 = 1;
    const IFF_UP: u32 = 1;
    const HEADER_BYTES: usize = 16;
    // A `nlmsghdr` (length, type, flags, sequence, port), then an `ifinfomsg` (family and type, index, flags, mask).
    let header = [&32_u32.to_ne_bytes()[..], &RTM_NEWLINK.to_ne_bytes(), &REQUEST_WITH_ACK.to_ne_bytes(), &[0; 8]];
    let link = [0, LOOPBACK_INDEX, IFF_UP, IFF_UP].map(u32::to_ne_bytes);
    let socket = rustix::net::socket(AddressFamily::NETLINK, SocketType::RAW, None)?;
    rustix::net::send(&socket, &[header.concat(), link.concat()].concat(), SendFlags::empty())?;
    let mut reply = [0; 256];
    rustix::net::recv(&socket, &mut reply, RecvFlags::empty())?;
    ensure!(reply[HEADER_BYTES..HEADER_BYTES + 4] == [0; 4], "the kernel refused");
    Ok(())
}
