//! Starts an API server with the controls plugged in.

use std::sync::Arc;

use coracle_api::Clock;
use coracle_apiserver::{Config, Server, ServerOptions};
use coracle_proto::v1::server_control_server::ServerControlServer;
use coracle_registry::request::{Interceptor, InterceptorLayer};

use crate::controls::Controls;
use crate::service::Service;

/// Starts a server that has `controls` as its interceptor, and that serves `coracle.v1.ServerControl`.
///
/// Without `controls` nothing is intercepted, and the service tells each caller how to turn the controls on.
/// `layer` goes around the controls, and so sees each request first.
pub async fn start_server(
    config: Config,
    clock: Clock,
    controls: Option<Arc<Controls>>,
    layer: Option<InterceptorLayer>,
) -> anyhow::Result<Server> {
    if let Some(controls) = &controls {
        controls.clock.get_or_init(|| clock.clone());
    }
    let interceptor = controls.clone().map(|controls| controls as Arc<dyn Interceptor>);
    let interceptor = match layer {
        Some(layer) => interceptor.map(layer),
        None => interceptor,
    };
    let server = Server::start(config, ServerOptions { clock, interceptor }).await?;
    server.mount(ServerControlServer::new(Service {
        registry: server.registry().clone(),
        service_mappings: server.service_mappings(),
        controls,
    }));
    Ok(server)
}
