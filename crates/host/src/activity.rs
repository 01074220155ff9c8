//! The way from the built-in components to the server, which tells when they have nothing to do.

use std::sync::Arc;

use anyhow::Context;
use coracle_apiserver::{Identity, Server};
use coracle_client::{Client, Transport};
use coracle_idle::IdleNotifier;
use futures::StreamExt;
use http::Request;
use http_body_util::{BodyStream, StreamBody};
use tokio::sync::watch;
use tonic::body::Body;
use tower::{BoxError, ServiceExt};

const WATCH: &str = "/coracle.v1.Api/Watch";
const NODE_STREAM: &str = "/coracle.v1.NodeStream/Serve";

#[derive(Clone)]
pub(super) struct Activity {
    idle: Arc<IdleNotifier>,
    calls: watch::Sender<Calls>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Calls {
    begun: u64,
    open: usize,
}

struct OpenCall(watch::Sender<Calls>);

impl Drop for OpenCall {
    fn drop(&mut self) {
        self.0.send_modify(|calls| calls.open -= 1);
    }
}

/// A client's connection. While it is cut, calls fail and watches stall.
#[derive(Clone, Default)]
pub(super) struct Cable {
    is_cut: watch::Sender<bool>,
}

impl Cable {
    pub(super) fn set_cut(&self, is_cut: bool) {
        self.is_cut.send_replace(is_cut);
    }

    pub(super) fn is_cut(&self) -> bool {
        *self.is_cut.borrow()
    }

    async fn whole(&self) {
        // The sender is `self`, so the wait cannot fail.
        let _ = self.is_cut.subscribe().wait_for(|is_cut| !is_cut).await;
    }

    fn carry(self, events: Body) -> Body {
        Body::new(StreamBody::new(BodyStream::new(events).then(move |frame| {
            let cable = self.clone();
            async move {
                cable.whole().await;
                frame
            }
        })))
    }
}

impl Activity {
    pub(super) fn new() -> anyhow::Result<Self> {
        let idle =
            IdleNotifier::of_this_thread().context("a cluster needs a runtime from coracle_idle::build_runtime")?;
        Ok(Self { idle, calls: watch::Sender::default() })
    }

    /// A client whose calls count as activity. Only one with a `cable` can be cut off.
    pub(super) fn client(&self, server: &Server, identity: Identity, cable: Option<Cable>) -> anyhow::Result<Client> {
        let (router, activity) = (server.router(), self.clone());
        let link = tower::service_fn(move |request: Request<Body>| {
            let (router, activity, cable) = (router.clone(), activity.clone(), cable.clone());
            async move {
                let (is_watch, is_stream) = (request.uri().path() == WATCH, request.uri().path() == NODE_STREAM);
                match &cable {
                    Some(cable) if is_watch => cable.whole().await,
                    Some(cable) if cable.is_cut() => return Err(BoxError::from("the node is partitioned")),
                    _ => {}
                }
                let request = match cable.clone().filter(|_| is_stream) {
                    Some(cable) => request.map(|frames| cable.carry(frames)),
                    None => request,
                };
                let _open = activity.open_call();
                let Ok(response) = router.oneshot(request).await;
                Ok(match cable.filter(|_| is_watch || is_stream) {
                    Some(cable) => response.map(|events| cable.carry(events)),
                    None => response,
                })
            }
        });
        let transport = Transport::direct(link, &server.kubeconfig(identity).token)?;
        Ok(Client::new(transport, &format!("coracle-{}", identity.name())).with_metrics(server.metrics()))
    }

    fn open_call(&self) -> OpenCall {
        self.calls.send_modify(|calls| *calls = Calls { begun: calls.begun + 1, open: calls.open + 1 });
        OpenCall(self.calls.clone())
    }

    pub(super) fn calls(&self) -> Calls {
        *self.calls.borrow()
    }

    /// Whether a component has had a call under way at any time since `before`.
    pub(super) fn has_called_since(&self, before: Calls) -> bool {
        before.open > 0 || self.calls() != before
    }

    /// Waits until no task can run, and no component is waiting for a disk or a webhook.
    pub(super) async fn quiet(&self) {
        loop {
            let before = self.calls.subscribe().wait_for(|calls| calls.open == 0).await.map(|calls| *calls);
            self.idle.next().await;
            if !self.has_called_since(before.unwrap_or_default()) {
                return;
            }
        }
    }
}
