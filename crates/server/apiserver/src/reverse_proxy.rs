//! Passes one HTTP request on to another server, over a connection of its own, and returns the response as it streams.

use std::sync::Arc;

use anyhow::anyhow;
use http::header::{
    AUTHORIZATION, CONNECTION, EXPECT, HOST, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION, SEC_WEBSOCKET_PROTOCOL, TE,
    TRAILER, TRANSFER_ENCODING, UPGRADE,
};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, StatusCode};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio_rustls::TlsConnector;
use tokio_util::sync::CancellationToken;
use tonic::body::Body;

use crate::authentication::{IMPERSONATE_PREFIX, TOKEN_PROTOCOL};
use crate::dialer::{Connection, Stream};
use crate::protocol::websocket_protocols;
use crate::task;

/// Whether the headers ask to switch to another protocol.
pub(crate) fn is_upgrade(headers: &HeaderMap) -> bool {
    connection_options(headers).any(|option| option == UPGRADE) && headers.contains_key(UPGRADE)
}

fn connection_options(headers: &HeaderMap) -> impl Iterator<Item = HeaderName> {
    let lines = headers.get_all(CONNECTION).iter().flat_map(HeaderValue::to_str);
    lines.flat_map(|line| line.split(',')).filter_map(|option| option.trim().parse().ok())
}

/// Removes the headers that are about one connection. Those of an upgrade stay.
fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let upgrade = headers.get(UPGRADE).cloned().filter(|_| is_upgrade(headers));
    let named: Vec<HeaderName> = connection_options(headers).collect();
    let standard =
        [CONNECTION, EXPECT, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION, TE, TRAILER, TRANSFER_ENCODING, UPGRADE];
    for name in named.into_iter().chain(standard).chain([HeaderName::from_static("keep-alive")]) {
        headers.remove(name);
    }
    if let Some(protocol) = upgrade {
        headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(UPGRADE, protocol);
    }
}

/// Removes every header whose name begins with `prefix`.
pub(crate) fn remove_headers(headers: &mut HeaderMap, prefix: &str) {
    let names: Vec<HeaderName> = headers.keys().filter(|name| name.as_str().starts_with(prefix)).cloned().collect();
    for name in names {
        headers.remove(name);
    }
}

/// Builds the request that passes a client's request on to `path`, with the same query. It has none of the client's
/// credentials. `host` is the name by which the client reached this server.
pub(crate) fn outgoing_request(head: &Parts, body: Body, host: &str, path: &str) -> anyhow::Result<Request<Body>> {
    let mut request = Request::new(body);
    *request.method_mut() = head.method.clone();
    *request.uri_mut() = head.uri.query().map_or_else(|| path.to_owned(), |query| format!("{path}?{query}")).parse()?;
    if let Some(upgrade) = head.extensions.get::<OnUpgrade>() {
        request.extensions_mut().insert(upgrade.clone());
    }
    let headers = request.headers_mut();
    headers.clone_from(&head.headers);
    remove_hop_by_hop(headers);
    headers.remove(AUTHORIZATION);
    remove_headers(headers, IMPERSONATE_PREFIX);
    remove_headers(headers, "coracle-");
    let protocols: Vec<_> = websocket_protocols(&head.headers).filter(|it| !it.starts_with(TOKEN_PROTOCOL)).collect();
    headers.remove(SEC_WEBSOCKET_PROTOCOL);
    if !protocols.is_empty() {
        headers.insert(SEC_WEBSOCKET_PROTOCOL, protocols.join(", ").parse()?);
    }
    headers.insert(HOST, host.parse()?);
    headers.insert("x-forwarded-host", host.parse()?);
    headers.insert("x-forwarded-proto", HeaderValue::from_static("https"));
    headers.insert("x-forwarded-uri", head.uri.path().parse()?);
    Ok(request)
}

/// Sends a request, with TLS if `tls` has the settings and the server's name. If the server agrees to an upgrade,
/// bytes are copied both ways until either side or `closing` ends that.
pub(crate) async fn exchange(
    connection: Connection,
    tls: Option<(ClientConfig, &str)>,
    mut request: Request<Body>,
    closing: &CancellationToken,
) -> anyhow::Result<Response<Body>> {
    let stream = match tls {
        None => Stream::new(connection),
        Some((config, name)) => {
            let handshake =
                TlsConnector::from(Arc::new(config)).connect(ServerName::try_from(name.to_owned())?, connection);
            Stream::new(handshake.await.map_err(|error| anyhow!("tls: {error}"))?)
        }
    };
    let mut builder = hyper::client::conn::http1::Builder::new();
    let (mut sender, driver) = builder.title_case_headers(true).handshake(stream).await?;
    task::spawn_until(closing.clone(), driver.with_upgrades());
    let client = request.extensions_mut().remove::<OnUpgrade>();
    let mut response = sender.send_request(request).await?;
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let client =
            client.ok_or_else(|| anyhow!("the server switched protocols, which the client did not ask for"))?;
        copy_after_upgrade(client, hyper::upgrade::on(&mut response), closing.clone());
    }
    remove_hop_by_hop(response.headers_mut());
    Ok(response.map(Body::new))
}

/// Copies bytes both ways once both connections have switched protocols, until they close or `end` is cancelled.
pub(crate) fn copy_after_upgrade(client: OnUpgrade, server: OnUpgrade, end: CancellationToken) {
    task::spawn_until(end, async move {
        let mut client = TokioIo::new(client.await?);
        let mut server = TokioIo::new(server.await?);
        anyhow::Ok(tokio::io::copy_bidirectional(&mut client, &mut server).await?)
    });
}
