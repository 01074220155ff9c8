//! Accepts connections on the TLS port, and hands their requests to the router within the limits.

use std::sync::Arc;
use std::time::Duration;

use coracle_api::{Clock, Result};
use coracle_connection::{Responder, ResponseBody, ResponseFuture};
use coracle_registry::authn::ClientCertificate;
use futures::FutureExt;
use http::{Request, Response};
use hyper::body::Incoming;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tower::BoxError;

use crate::context::Origin;
use crate::limits::{ActiveRequest, Limits, limit_body};
use crate::router::Router;
use crate::tls::Tls;

const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

/// Accepts connections until the future is dropped, which closes all of them.
pub(crate) async fn serve(socket: TcpListener, tls: Tls, router: Router, limits: Limits) {
    let mut connections = JoinSet::new();
    let limits = Arc::new(limits);
    loop {
        tokio::select! {
            accepted = socket.accept() => match accepted {
                Ok((stream, _)) => {
                    connections.spawn(serve_connection(stream, tls.clone(), router.clone(), limits.clone()));
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    Clock::system().sleep(ACCEPT_RETRY_DELAY).await;
                }
            },
            Some(result) = connections.join_next() => {
                if let Ok(Err(error)) = result {
                    tracing::debug!(%error, "a connection failed");
                }
            }
        }
    }
}

async fn serve_connection(stream: TcpStream, tls: Tls, router: Router, limits: Arc<Limits>) -> Result<(), BoxError> {
    stream.set_nodelay(true)?;
    let (stream, peer) = tls.accept(stream).await?;
    let idle_timeout = limits.idle_timeout;
    let handler = move |request, responder| -> ResponseFuture {
        Box::pin(respond(request, responder, router.clone(), peer.clone(), limits.clone()).map(Ok))
    };
    coracle_connection::serve(stream, idle_timeout, Box::new(handler)).await
}

async fn respond(
    request: Request<Incoming>,
    mut responder: Responder,
    router: Router,
    peer: Option<ClientCertificate>,
    limits: Arc<Limits>,
) -> Response<ResponseBody> {
    responder.begin();
    let active_request = Arc::new(ActiveRequest::new(limits));
    let request = limit_body(request, &active_request);
    let Ok(response) = router.route(request, Origin { peer, active_request: Some(active_request.clone()) }).await;
    active_request.release_in_flight_permit();
    responder.respond(response, active_request)
}
