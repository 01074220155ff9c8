//! The two routes that take a pod's traffic to its node's proxy. Both are in containers' own network namespaces.

use std::net::Ipv4Addr;

use anyhow::Context;
use ipnet::Ipv4Net;

// From Linux's netlink.h and rtnetlink.h.
const RTM_NEWROUTE: u16 = 24;
/// NLM_F_REQUEST, NLM_F_ACK, NLM_F_REPLACE and NLM_F_CREATE.
const FLAGS: u16 = 0x1 | 0x4 | 0x100 | 0x400;
const AF_INET: u8 = 2;
const RTPROT_STATIC: u8 = 4;
const RTA_DST: u16 = 1;
const RTA_OIF: u16 = 4;
const RTA_GATEWAY: u16 = 5;
const LOOPBACK_INDEX: u32 = 1;

struct Kind {
    table: u8,
    scope: u8,
    r#type: u8,
}

const UNICAST: Kind = Kind { table: 254, scope: 0, r#type: 1 };
const LOCAL: Kind = Kind { table: 255, scope: 254, r#type: 2 };

/// `ip route replace RANGE via GATEWAY`
pub(super) fn send_through(range: Ipv4Net, gateway: Ipv4Addr) -> anyhow::Result<()> {
    ask_kernel(&request(range, UNICAST, (RTA_GATEWAY, gateway.octets())))
        .with_context(|| format!("cannot route {range} through {gateway}"))
}

/// `ip route replace local RANGE dev lo`, after which a socket can listen at any address of the range.
pub(super) fn claim(range: Ipv4Net) -> anyhow::Result<()> {
    ask_kernel(&request(range, LOCAL, (RTA_OIF, LOOPBACK_INDEX.to_ne_bytes())))
        .with_context(|| format!("cannot take the addresses {range}"))
}

fn request(range: Ipv4Net, Kind { table, scope, r#type }: Kind, next_hop: (u16, [u8; 4])) -> Vec<u8> {
    let mut message = [&44_u32.to_ne_bytes()[..], &RTM_NEWROUTE.to_ne_bytes(), &FLAGS.to_ne_bytes(), &[0; 8]].concat();
    message.extend([AF_INET, range.prefix_len(), 0, 0, table, RTPROT_STATIC, scope, r#type, 0, 0, 0, 0]);
    for (attribute, value) in [(RTA_DST, range.network().octets()), next_hop] {
        message.extend([&8_u16.to_ne_bytes()[..], &attribute.to_ne_bytes(), &value].concat());
    }
    message
}

#[cfg(target_os = "linux")]
fn ask_kernel(request: &[u8]) -> std::io::Result<()> {
    use rustix::net::{AddressFamily, SocketType};

    let socket = rustix::net::socket(AddressFamily::NETLINK, SocketType::RAW, None)?;
    rustix::io::write(&socket, request)?;
    let mut answer = [0; 256];
    rustix::io::read(&socket, &mut answer)?;
    match i32::from_ne_bytes([answer[16], answer[17], answer[18], answer[19]]) {
        0 => Ok(()),
        negated => Err(std::io::Error::from_raw_os_error(-negated)),
    }
}

#[cfg(not(target_os = "linux"))]
fn ask_kernel(_: &[u8]) -> std::io::Result<()> {
    Err(std::io::ErrorKind::Unsupported.into())
}
