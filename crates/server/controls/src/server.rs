//! Starts an API server with the controls plugged in.

use std::sync::Arc;

use coracle_api::Clock;
use coracle_apiserver::{Config, Server, ServerOptions};
use coracle_proto::v1::server_control_server::ServerControlServer;
use coracle_registry::request::Interceptor;

use crate::controls::Controls;
use crate::service::Service;

/// Starts a server that has `controls` as its interceptor, and that serves `coracle.v1.ServerControl`.
///
/// Without `controls` nothing is intercepted, and the service tells each caller how to turn the controls on.
pub async fn start_server(config: Config, clock: Clock, controls: Option<Arc<Controls>>) -> anyhow::Result<Server> {
    let interceptor = controls.clone().map(|controls| controls as Arc<dyn Interceptor>);
    let server = Server::start(config, ServerOptions { clock, interceptor }).await?;
    server.mount(ServerControlServer::new(Service { registry: server.registry().clone(), controls }));
    Ok(server)
}
