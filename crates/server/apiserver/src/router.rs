//! Where every request comes in: it is authenticated, then handed to REST or gRPC.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use http::header::USER_AGENT;
use http::{Request, Response};
use tonic::body::Body;
use tower::{BoxError, Service};

use crate::access::ClientCertificate;
use crate::fence::{Claim, Fences};
use crate::grpc::{Grpc, is_grpc};
use crate::registry::Registry;
use crate::replication::Gate;
use crate::{control, limits, rest};

/// The whole server as one HTTP service.
#[derive(Clone)]
pub struct Front {
    fronts: Arc<Fronts>,
    peer: Option<ClientCertificate>,
}

struct Fronts {
    registry: Arc<Registry>,
    grpc: Grpc,
    fences: Fences,
    /// Present on one of several servers.
    gate: Option<Arc<Gate>>,
}

impl Front {
    pub(crate) fn new(registry: Arc<Registry>, gate: Option<Arc<Gate>>) -> Self {
        Self {
            fronts: Arc::new(Fronts { grpc: Grpc::new(registry.clone()), registry, gate, fences: Fences::default() }),
            peer: None,
        }
    }

    pub(crate) fn grpc(&self) -> &Grpc {
        &self.fronts.grpc
    }

    pub(crate) fn for_peer(self, peer: Option<ClientCertificate>) -> Self {
        Self { peer, ..self }
    }

    pub(crate) fn peer(&self) -> Option<&ClientCertificate> {
        self.peer.as_ref()
    }

    pub(crate) fn answer_here(&self, request: Request<Body>) -> BoxFuture<'static, Result<Response<Body>, Infallible>> {
        let fronts = self.fronts.clone();
        let user = fronts.registry.access.authenticate(self.peer.as_ref(), request.headers());
        user.iter().for_each(|user| limits::called_by(user));
        let visit = fronts.registry.controls.as_ref().zip(user.as_ref().ok()).map(|(controls, user)| {
            let agent = request.headers().get(USER_AGENT).and_then(|value| value.to_str().ok());
            control::Visit::new(controls, user, agent.unwrap_or_default())
        });
        let answer = if is_grpc(request.headers()) {
            match Claim::of(&user, &request) {
                None => async move { Ok(fronts.registry.metrics.measure(|| fronts.grpc.answer(user, request)).await) }
                    .boxed(),
                Some(claim) => async move {
                    let answer = fronts.registry.metrics.measure(|| fronts.grpc.answer(user, request));
                    Ok(fronts.fences.guard(&fronts.registry, claim, answer).await)
                }
                .boxed(),
            }
        } else {
            async move { Ok(fronts.registry.metrics.measure(|| rest::answer(&fronts.registry, user, request)).await) }
                .boxed()
        };
        match visit {
            Some(visit) => visit.attend(answer),
            None => answer,
        }
    }
}

impl<B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static> Service<Request<B>> for Front {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let request = request.map(Body::new);
        match self.fronts.gate.clone() {
            None => self.answer_here(request),
            Some(gate) => gate.answer(self.clone(), request).map(Ok).boxed(),
        }
    }
}
