//! Finds the address to publish as the endpoint of the `kubernetes` Service.

use std::net::IpAddr;

/// Returns the address to publish for a server that listens on `bound`. If that is the unspecified address, the host's
/// name is resolved instead. Returns `None` if there is only a loopback address, which the API rejects as an endpoint.
pub(crate) async fn find(bound: IpAddr) -> Option<IpAddr> {
    let is_usable = |ip: &IpAddr| ip.is_ipv4() && !ip.is_loopback();
    if !bound.is_unspecified() {
        return Some(bound).filter(is_usable);
    }
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    tokio::net::lookup_host((host, 0)).await.ok()?.map(|socket| socket.ip()).find(is_usable)
}
