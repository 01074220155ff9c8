//! A node's service proxy and name server. The agent works out a table, and the node's container serves it.

mod dns;
mod forward;
mod table;
mod views;

use std::io::BufRead;
use std::net::{Ipv4Addr, SocketAddr};

use anyhow::Context;
use tokio::net::{TcpListener, UdpSocket};
use tokio::sync::{mpsc, watch};

use self::forward::Listeners;
pub(crate) use self::forward::splice;
pub(crate) use self::table::{Sources, Table};
pub(crate) use self::views::{EndpointSlice, Service};

pub(crate) const DOMAIN: &str = "cluster.local";
const DNS_PORT: u16 = 53;

/// Serves each table that arrives on the standard input until the next one does.
pub(crate) fn main(node: Ipv4Addr) -> anyhow::Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let (udp, tcp) = (UdpSocket::bind((node, DNS_PORT)).await?, TcpListener::bind((node, DNS_PORT)).await?);
        let (names, known) = watch::channel(None);
        tokio::spawn(dns::Resolver { names: known, upstream: upstream() }.serve(udp, tcp));
        let ((read, mut lines), mut listeners) = (mpsc::channel(1), Listeners::default());
        std::thread::spawn(move || std::io::stdin().lock().split(b'\n').all(|line| read.blocking_send(line).is_ok()));
        loop {
            let line = lines.recv().await.context("the input has ended")??;
            // An agent that died may have left half a line.
            if let Ok(table) = serde_json::from_slice::<Table>(&line) {
                listeners.serve(table.routes).await;
                names.send_replace(Some(table.names));
            }
        }
    })
}

fn upstream() -> Option<SocketAddr> {
    let settings = std::fs::read_to_string("/etc/resolv.conf").ok()?;
    let server = settings.lines().find_map(|line| line.strip_prefix("nameserver")?.trim().parse().ok())?;
    Some(SocketAddr::new(server, DNS_PORT))
}
