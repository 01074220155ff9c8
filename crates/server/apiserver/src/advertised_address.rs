//! The address at which the `kubernetes` Service says that this server is.

use std::net::IpAddr;

/// The API refuses a loopback endpoint, so a server with no other address has none to publish.
/// A server that listens on every address is at that of its host's name.
pub(crate) async fn find(bound: IpAddr) -> Option<IpAddr> {
    let is_usable = |ip: &IpAddr| ip.is_ipv4() && !ip.is_loopback();
    if !bound.is_unspecified() {
        return Some(bound).filter(is_usable);
    }
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    tokio::net::lookup_host((host, 0)).await.ok()?.map(|socket| socket.ip()).find(is_usable)
}
