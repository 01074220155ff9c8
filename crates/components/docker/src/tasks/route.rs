//! Adds the two routes that take a pod's traffic for Services to its node's proxy. Both are in containers' own network
//! namespaces, so the host's routes do not change.

use std::net::Ipv4Addr;

use anyhow::Context;
use ipnet::Ipv4Net;

// These constants are from Linux's netlink.h and rtnetlink.h.
const RTM_NEWROUTE: u16 = 24;
/// NLM_F_REQUEST, NLM_F_ACK, NLM_F_REPLACE and NLM_F_CREATE.
const FLAGS: u16 = 0x1 | 0x4 | 0x100 | 0x400;
const AF_INET: u8 = 2;
const RTPROT_STATIC: u8 = 4;
const RTA_DST: u16 = 1;
const RTA_OIF: u16 = 4;
const RTA_GATEWAY: u16 = 5;
const LOOPBACK_INDEX: u32 = 1;

struct RouteKind {
    table: u8,
    scope: u8,
    r#type: u8,
}

const UNICAST: RouteKind = RouteKind { table: 254, scope: 0, r#type: 1 };
const LOCAL: RouteKind = RouteKind { table: 255, scope: 254, r#type: 2 };

/// Does what `ip route replace RANGE via GATEWAY` does.
pub(super) fn add_gateway_route(range: Ipv4Net, gateway: Ipv4Addr) -> anyhow::Result<()> {
    send_netlink_request(&encode_request(range, UNICAST, (RTA_GATEWAY, gateway.octets())))
        .with_context(|| format!("cannot route {range} through {gateway}"))
}

/// Does what `ip route replace local RANGE dev lo` does. A socket can then listen at any address of the range.
pub(super) fn add_local_route(range: Ipv4Net) -> anyhow::Result<()> {
    send_netlink_request(&encode_request(range, LOCAL, (RTA_OIF, LOOPBACK_INDEX.to_ne_bytes())))
        .with_context(|| format!("cannot take the addresses {range}"))
}

/// Encodes a netlink request: an `nlmsghdr`, an `rtmsg` and two attributes, which make 44 bytes.
fn encode_request(range: Ipv4Net, RouteKind { table, scope, r#type }: RouteKind, next_hop: (u16, [u8; 4])) -> Vec<u8> {
    let mut message = [&44_u32.to_ne_bytes()[..], &RTM_NEWROUTE.to_ne_bytes(), &FLAGS.to_ne_bytes(), &[0; 8]].concat();
    message.extend([AF_INET, range.prefix_len(), 0, 0, table, RTPROT_STATIC, scope, r#type, 0, 0, 0, 0]);
    for (attribute, value) in [(RTA_DST, range.network().octets()), next_hop] {
        message.extend([&8_u16.to_ne_bytes()[..], &attribute.to_ne_bytes(), &value].concat());
    }
    message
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
