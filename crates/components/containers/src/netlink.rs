//! Sets up interfaces and routes, as `ip` would, which a machine may not have. Every call acts on the network namespace
//! of the calling thread, and is made only in a pod's or a proxy's own.

use std::net::Ipv4Addr;
use std::os::fd::{AsRawFd, BorrowedFd};

use anyhow::Context;
use ipnet::Ipv4Net;

// These constants are from Linux's netlink.h, rtnetlink.h, if_link.h and veth.h.
const RTM_NEWLINK: u16 = 16;
const RTM_NEWADDR: u16 = 20;
const RTM_NEWROUTE: u16 = 24;
/// NLM_F_REQUEST and NLM_F_ACK.
const CHANGE: u16 = 0x1 | 0x4;
/// The same with NLM_F_CREATE.
const CREATE: u16 = CHANGE | 0x400;
/// The same with NLM_F_REPLACE.
const REPLACE: u16 = CREATE | 0x100;
const HEADER_BYTES: usize = 16;
const AF_INET: u8 = 2;
const RTPROT_STATIC: u8 = 4;
const RTA_DST: u16 = 1;
const RTA_OIF: u16 = 4;
const RTA_GATEWAY: u16 = 5;
const IFF_UP: u32 = 1;
const IFA_LOCAL: u16 = 2;
const IFLA_IFNAME: u16 = 3;
const IFLA_LINKINFO: u16 = 18;
const IFLA_NET_NS_FD: u16 = 28;
const IFLA_INFO_KIND: u16 = 1;
const IFLA_INFO_DATA: u16 = 2;
const VETH_INFO_PEER: u16 = 1;

/// The index of `lo` in every network namespace.
pub const LOOPBACK_INDEX: u32 = 1;

struct RouteKind {
    table: u8,
    scope: u8,
    r#type: u8,
}

const UNICAST: RouteKind = RouteKind { table: 254, scope: 0, r#type: 1 };
const ON_LINK: RouteKind = RouteKind { table: 254, scope: 253, r#type: 1 };
const LOCAL: RouteKind = RouteKind { table: 255, scope: 254, r#type: 2 };

/// Does what `ip route replace RANGE via GATEWAY` does.
pub fn add_gateway_route(range: Ipv4Net, gateway: Ipv4Addr) -> anyhow::Result<()> {
    add_route(range, UNICAST, attribute(RTA_GATEWAY, &gateway.octets()))
        .with_context(|| format!("cannot route {range} through {gateway}"))
}

/// Does what `ip route replace local RANGE dev lo` does. A socket can then listen at any address of the range.
pub fn add_local_route(range: Ipv4Net) -> anyhow::Result<()> {
    add_route(range, LOCAL, attribute(RTA_OIF, &LOOPBACK_INDEX.to_ne_bytes()))
        .with_context(|| format!("cannot take the addresses {range}"))
}

/// Does what `ip route replace ADDRESS dev INTERFACE` does.
pub fn add_link_route(address: Ipv4Addr, interface: u32) -> anyhow::Result<()> {
    add_route(address.into(), ON_LINK, attribute(RTA_OIF, &interface.to_ne_bytes()))
        .with_context(|| format!("cannot add a route to {address}"))
}

/// Does what `ip address replace ADDRESS/32 dev INTERFACE` does.
pub fn add_address(address: Ipv4Addr, interface: u32) -> anyhow::Result<()> {
    let body = [&[AF_INET, 32, 0, 0][..], &interface.to_ne_bytes(), &attribute(IFA_LOCAL, &address.octets())].concat();
    request(RTM_NEWADDR, REPLACE, &body).with_context(|| format!("cannot take the address {address}"))
}

/// Does what `ip link set INTERFACE up` does.
pub fn set_link_up(interface: u32) -> anyhow::Result<()> {
    request(RTM_NEWLINK, CHANGE, &link_message(interface, IFF_UP)).context("cannot bring an interface up")
}

/// Does what `ip link add NAME type veth peer name PEER_NAME netns PEER_NAMESPACE` does.
pub fn add_veth_pair(name: &str, peer_name: &str, peer_namespace: BorrowedFd) -> anyhow::Result<()> {
    let named = |name: &str| [link_message(0, 0), attribute(IFLA_IFNAME, format!("{name}\0").as_bytes())].concat();
    let peer = [named(peer_name), attribute(IFLA_NET_NS_FD, &peer_namespace.as_raw_fd().to_ne_bytes())].concat();
    let info = [attribute(IFLA_INFO_KIND, b"veth\0"), attribute(IFLA_INFO_DATA, &attribute(VETH_INFO_PEER, &peer))];
    let body = [named(name), attribute(IFLA_LINKINFO, &info.concat())].concat();
    request(RTM_NEWLINK, CREATE, &body).context("cannot make a veth pair")
}

fn add_route(range: Ipv4Net, RouteKind { table, scope, r#type }: RouteKind, next_hop: Vec<u8>) -> std::io::Result<()> {
    let message = vec![AF_INET, range.prefix_len(), 0, 0, table, RTPROT_STATIC, scope, r#type, 0, 0, 0, 0];
    request(RTM_NEWROUTE, REPLACE, &[message, attribute(RTA_DST, &range.network().octets()), next_hop].concat())
}

/// Encodes an `ifinfomsg` that sets these flags: the family and type, the index, the flags and their mask.
fn link_message(interface: u32, flags: u32) -> Vec<u8> {
    [0, interface, flags, flags].map(u32::to_ne_bytes).concat()
}

/// Encodes an attribute: its length, its type, and its value padded to four bytes.
fn attribute(r#type: u16, value: &[u8]) -> Vec<u8> {
    let length = 4 + value.len();
    let mut bytes = [&(length as u16).to_ne_bytes()[..], &r#type.to_ne_bytes(), value].concat();
    bytes.resize(length.next_multiple_of(4), 0);
    bytes
}

/// Sends `body` after an `nlmsghdr`: the length, the type, the flags, and a sequence number and port of 0.
fn request(r#type: u16, flags: u16, body: &[u8]) -> std::io::Result<()> {
    let length = (HEADER_BYTES + body.len()) as u32;
    send_netlink_request(
        &[&length.to_ne_bytes()[..], &r#type.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], body].concat(),
    )
}

/// Sends a netlink request. The error code in the acknowledgement follows its header of 16 bytes.
#[cfg(target_os = "linux")]
fn send_netlink_request(request: &[u8]) -> std::io::Result<()> {
    use rustix::net::{AddressFamily, SocketType};

    let socket = rustix::net::socket(AddressFamily::NETLINK, SocketType::RAW, None)?;
    rustix::io::write(&socket, request)?;
    let mut response = [0; 256];
    rustix::io::read(&socket, &mut response)?;
    match i32::from_ne_bytes([response[16], response[17], response[18], response[19]]) {
        0 => Ok(()),
        negated => Err(std::io::Error::from_raw_os_error(-negated)),
    }
}

#[cfg(not(target_os = "linux"))]
fn send_netlink_request(_: &[u8]) -> std::io::Result<()> {
    Err(std::io::ErrorKind::Unsupported.into())
}
