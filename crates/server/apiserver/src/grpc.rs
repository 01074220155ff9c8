//! The gRPC front: Coracle's API, reflection and health.

mod convert;
mod error;
mod health;
mod membership;
mod service;

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, LazyLock};

use coracle_api::{CLOCK_OFFSET_HEADER, Clock, Result};
use coracle_proto::v1;
use coracle_proto::v1::api_server::{ApiServer, SERVICE_NAME};
use coracle_proto::v1::membership_server::{self, MembershipServer};
use coracle_proto::v1::node_stream_server::{self, NodeStreamServer};
use coracle_proto::v1::server_control_server::{self, ServerControlServer};
use futures::FutureExt;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, Request, Response};
use parking_lot::RwLock;
use tonic::body::Body;
use tonic_health::pb::health_server::{self, HealthServer};
use tonic_reflection::server::Builder;
use tower::ServiceExt;
use tower::util::BoxCloneSyncService;

pub(crate) use self::error::to_grpc;
use crate::access::{User, unauthorized};
use crate::control;
use crate::registry::Registry;

/// The largest message that a caller without credentials can make the server hold.
const MAX_PUBLIC_BYTES: usize = 1024;

type Service = BoxCloneSyncService<Request<Body>, Response<Body>, Infallible>;

/// Built on first use and shared by every server in the process. Clients differ in which version they ask for.
static REFLECTION: LazyLock<Option<[Service; 2]>> = LazyLock::new(|| {
    let files = [v1::DESCRIPTORS, tonic_health::pb::FILE_DESCRIPTOR_SET];
    let builder = || files.into_iter().fold(Builder::configure(), Builder::register_encoded_file_descriptor_set);
    Some([Service::new(builder().build_v1().ok()?), Service::new(builder().build_v1alpha().ok()?)])
});

pub(crate) fn is_grpc(headers: &HeaderMap) -> bool {
    headers.get(CONTENT_TYPE).is_some_and(|value| value.as_bytes().starts_with(b"application/grpc"))
}

pub(crate) struct Grpc {
    clock: Clock,
    api: Service,
    control: Service,
    membership: Service,
    health: Service,
    node_streams: Service,
    /// By name. Only for `system:masters`.
    mounted: RwLock<HashMap<&'static str, Service>>,
}

impl Grpc {
    pub(crate) fn new(registry: Arc<Registry>) -> Self {
        let health = HealthServer::new(health::Health(registry.store.clone()));
        let control = Service::new(ServerControlServer::new(control::Service(registry.clone())));
        Self {
            clock: registry.clock.clone(),
            control,
            membership: Service::new(MembershipServer::new(membership::Membership(registry.clone()))),
            node_streams: Service::new(NodeStreamServer::new(crate::node_streams::Service(registry.clone()))),
            api: Service::new(ApiServer::new(service::Api(registry))),
            health: Service::new(health.max_decoding_message_size(MAX_PUBLIC_BYTES)),
            mounted: RwLock::default(),
        }
    }

    pub(crate) fn mount(&self, name: &'static str, service: Service) {
        self.mounted.write().insert(name, service);
    }

    pub(crate) async fn answer(&self, user: Result<Arc<User>>, mut request: Request<Body>) -> Response<Body> {
        let name = request.uri().path().split('/').nth(1).unwrap_or_default();
        let mounted = self.mounted.read().get(name).cloned();
        let is_public = name == health_server::SERVICE_NAME;
        let service = match name {
            SERVICE_NAME => Some(&self.api),
            membership_server::SERVICE_NAME => Some(&self.membership),
            server_control_server::SERVICE_NAME => Some(&self.control),
            node_stream_server::SERVICE_NAME => Some(&self.node_streams),
            "grpc.reflection.v1.ServerReflection" => REFLECTION.as_ref().map(|versions| &versions[0]),
            "grpc.reflection.v1alpha.ServerReflection" => REFLECTION.as_ref().map(|versions| &versions[1]),
            _ => is_public.then_some(&self.health).or(mounted.as_ref()),
        };
        match user.and_then(|user| if user.is_anonymous() && !is_public { Err(unauthorized()) } else { Ok(user) }) {
            Ok(user) if mounted.is_some() && !user.is_privileged() => {
                return tonic::Status::permission_denied("only members of system:masters may use the controls")
                    .into_http();
            }
            Ok(user) => request.extensions_mut().insert(user),
            Err(refusal) => return error::to_grpc(refusal).into_http(),
        };
        let Some(service) = service else { return tonic::Status::unimplemented("no such service").into_http() };
        let Ok(mut response) = service.clone().oneshot(request).boxed().await;
        if let Ok(micros @ 1..) = u64::try_from(self.clock.offset().as_micros()) {
            response.headers_mut().insert(CLOCK_OFFSET_HEADER, micros.into());
        }
        response
    }
}
