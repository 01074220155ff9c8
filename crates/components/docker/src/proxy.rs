//! A node's service proxy and DNS server, which do the work of kube-proxy and CoreDNS. The agent computes a table, and
//! the node's proxy container serves it.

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
pub(crate) use self::table::{CLUSTER_DOMAIN, ProxyTable, TableSources};
pub(crate) use self::views::{EndpointSlice, Service};

const DNS_PORT: u16 = 53;

/// Runs in the proxy container. It serves each table that arrives on the standard input, until the next one does.
pub(crate) fn main(node: Ipv4Addr) -> anyhow::Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let udp = UdpSocket::bind((node, DNS_PORT)).await?;
        let tcp = TcpListener::bind((node, DNS_PORT)).await?;
        let (names, names_receiver) = watch::channel(None);
        tokio::spawn(dns::Resolver { names: names_receiver, upstream: upstream_server() }.serve(udp, tcp));
        let (line_sender, mut lines) = mpsc::channel(1);
        let mut listeners = Listeners::default();
        std::thread::spawn(move || {
            std::io::stdin().lock().split(b'\n').all(|line| line_sender.blocking_send(line).is_ok())
        });
        loop {
            let line = lines.recv().await.context("the input has ended")??;
            // An agent that crashed may have left half a line, which is skipped.
            if let Ok(table) = serde_json::from_slice::<ProxyTable>(&line) {
                listeners.serve(table.routes).await;
                names.send_replace(Some(table.names));
            }
        }
    })
}

/// Returns the DNS server that Docker gave this container, for names outside the cluster.
fn upstream_server() -> Option<SocketAddr> {
    let settings = std::fs::read_to_string("/etc/resolv.conf").ok()?;
    let server = settings.lines().find_map(|line| line.strip_prefix("nameserver")?.trim().parse().ok())?;
    Some(SocketAddr::new(server, DNS_PORT))
}
