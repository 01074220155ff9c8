//! Serves gRPC: Coracle's own services, reflection and health checks.

mod aggregated;
mod convert;
mod health;
mod membership;
mod node_stream;
mod service;
mod signing;

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, LazyLock};

use coracle_api::{CLOCK_OFFSET_HEADER, Clock, Result};
use coracle_proto::v1;
use coracle_proto::v1::api_server::{ApiServer, SERVICE_NAME};
use coracle_proto::v1::membership_server::{self, MembershipServer};
use coracle_proto::v1::node_stream_server::{self, NodeStreamServer};
use coracle_proto::v1::signing_server::{self, SigningServer};
use coracle_registry::errors::unauthorized;
use futures::FutureExt;
use http::{Request, Response};
use parking_lot::RwLock;
use tonic::body::Body;
use tonic_health::pb::health_server::{self, HealthServer};
use tonic_reflection::server::Builder;
use tower::ServiceExt;
use tower::util::BoxCloneSyncService;

use self::aggregated::AggregatingService;
pub(crate) use self::aggregated::RestService;
use crate::context::CallContext;
use crate::error::to_grpc;
use crate::state::ServerState;

/// The size limit of a message to the health service, which needs no credentials.
const MAX_ANONYMOUS_MESSAGE_BYTES: usize = 1024;

type Service = BoxCloneSyncService<Request<Body>, Response<Body>, Infallible>;

/// The v1 and v1alpha reflection services, because clients differ in which one they call. They are built on first use
/// and shared by every server in the process.
static REFLECTION: LazyLock<Option<[Service; 2]>> = LazyLock::new(|| {
    let files = [v1::DESCRIPTORS, tonic_health::pb::FILE_DESCRIPTOR_SET];
    let builder = || files.into_iter().fold(Builder::configure(), Builder::register_encoded_file_descriptor_set);
    Some([Service::new(builder().build_v1().ok()?), Service::new(builder().build_v1alpha().ok()?)])
});

/// Dispatches each gRPC call to the service that its path names.
pub(crate) struct Grpc {
    clock: Clock,
    api: Service,
    membership: Service,
    signing: Service,
    health: Service,
    node_streams: Service,
    /// The services that the program has added, by name. Only members of `system:masters` may call them.
    mounted: RwLock<HashMap<&'static str, Service>>,
}

impl Grpc {
    pub(crate) fn new(state: &Arc<ServerState>) -> Self {
        let registry = &state.registry;
        let health = HealthServer::new(health::HealthService(registry.reader().clone()));
        Self {
            clock: registry.clock().clone(),
            membership: Service::new(MembershipServer::new(membership::MembershipService(registry.clone()))),
            signing: Service::new(SigningServer::new(signing::SigningService(state.clone()))),
            node_streams: Service::new(NodeStreamServer::new(node_stream::NodeStreamService(state.clone()))),
            api: Service::new(ApiServer::new(AggregatingService(service::ApiService(state.clone())))),
            health: Service::new(health.max_decoding_message_size(MAX_ANONYMOUS_MESSAGE_BYTES)),
            mounted: RwLock::default(),
        }
    }

    /// Adds a service that only members of `system:masters` may call.
    pub(crate) fn mount(&self, name: &'static str, service: Service) {
        self.mounted.write().insert(name, service);
    }

    /// Returns whether a call is to `coracle.v1.Api`.
    pub(crate) fn is_api(uri: &http::Uri) -> bool {
        uri.path().split('/').nth(1) == Some(SERVICE_NAME)
    }

    /// Handles one call. `context` is the result of authentication, and an error in it becomes the response.
    pub(crate) async fn handle(
        &self,
        context: &Result<Arc<CallContext>>,
        mut request: Request<Body>,
    ) -> Response<Body> {
        let name = request.uri().path().split('/').nth(1).unwrap_or_default();
        let mounted = self.mounted.read().get(name).cloned();
        let is_public = name == health_server::SERVICE_NAME;
        let service = match name {
            SERVICE_NAME => Some(&self.api),
            membership_server::SERVICE_NAME => Some(&self.membership),
            signing_server::SERVICE_NAME => Some(&self.signing),
            node_stream_server::SERVICE_NAME => Some(&self.node_streams),
            "grpc.reflection.v1.ServerReflection" => REFLECTION.as_ref().map(|versions| &versions[0]),
            "grpc.reflection.v1alpha.ServerReflection" => REFLECTION.as_ref().map(|versions| &versions[1]),
            _ => is_public.then_some(&self.health).or(mounted.as_ref()),
        };
        match context {
            Err(error) => return to_grpc(error.clone()).into_http(),
            Ok(context) if context.user().is_anonymous() && !is_public => return to_grpc(unauthorized()).into_http(),
            Ok(context) if mounted.is_some() && !context.user().is_privileged() => {
                return tonic::Status::permission_denied("only members of system:masters may use the controls")
                    .into_http();
            }
            Ok(context) => request.extensions_mut().insert(context.clone()),
        };
        let Some(service) = service else { return tonic::Status::unimplemented("no such service").into_http() };
        let Ok(mut response) = service.clone().oneshot(request).boxed().await;
        if let Ok(micros @ 1..) = u64::try_from(self.clock.offset().as_micros()) {
            response.headers_mut().insert(CLOCK_OFFSET_HEADER, micros.into());
        }
        response
    }
}
