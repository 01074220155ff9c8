//! A node's service proxy and DNS server, which do the work of kube-proxy and CoreDNS. The agent computes a table, and
//! a process in the pods' network serves it.

mod dns;
mod forward;
mod table;
mod views;

use std::io::BufRead;
use std::net::{Ipv4Addr, SocketAddr};

use tokio::net::{TcpListener, UdpSocket};
use tokio::sync::{mpsc, watch};

use self::forward::Listeners;
pub use self::forward::splice;
pub use self::table::{CLUSTER_DOMAIN, ProxyTable, TableSources};
pub use self::views::{EndpointSlice, Service};

const DNS_PORT: u16 = 53;

/// Serves each table that arrives on the standard input, until the next one does. It calls `on_served` once a table is in
/// force, and returns when the input ends. `upstream` is the DNS server for names outside the cluster.
pub fn main(node: Ipv4Addr, upstream: Option<SocketAddr>, on_served: &dyn Fn()) -> anyhow::Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let udp = UdpSocket::bind((node, DNS_PORT)).await?;
        let tcp = TcpListener::bind((node, DNS_PORT)).await?;
        let (names, names_receiver) = watch::channel(None);
        tokio::spawn(dns::Resolver { names: names_receiver, upstream }.serve(udp, tcp));
        let (line_sender, mut lines) = mpsc::channel(1);
        let mut listeners = Listeners::default();
        std::thread::spawn(move || {
            std::io::stdin().lock().split(b'\n').all(|line| line_sender.blocking_send(line).is_ok())
        });
        while let Some(line) = lines.recv().await {
            // An agent that crashed may have left half a line, which is skipped.
            if let Ok(table) = serde_json::from_slice::<ProxyTable>(&line?) {
                listeners.serve(table.routes).await;
                names.send_replace(Some(table.names));
                on_served();
            }
        }
        Ok(())
    })
}

/// Returns the first DNS server of `/etc/resolv.conf`.
pub fn upstream_server() -> Option<SocketAddr> {
    let settings = std::fs::read_to_string("/etc/resolv.conf").ok()?;
    let server = settings.lines().find_map(|line| line.strip_prefix("nameserver")?.trim().parse().ok())?;
    Some(SocketAddr::new(server, DNS_PORT))
}

/// Returns each of these URLs as `HOST:PORT`.
pub fn api_server_addresses(servers: &[String]) -> Vec<String> {
    let uris = servers.iter().filter_map(|server| server.parse::<http::Uri>().ok());
    uris.filter_map(|uri| Some(format!("{}:{}", uri.host()?, uri.port_u16().unwrap_or(443)))).collect()
}
