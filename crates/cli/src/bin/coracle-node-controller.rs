use std::process::ExitCode;

use clap::Parser;
use coracle_client::Connection;
use coracle_node_controller::Config;

/// Coracle's node controller.
///
/// It gives each node a subnet for its pods, notices nodes that stop sending heartbeats, taints unhealthy nodes and
/// evicts the pods that may not stay on them. Run one per cluster. `coracle up` has one built in.
#[derive(Parser)]
#[command(name = "coracle-node-controller", version)]
struct Flags {
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    config: Config,
}

#[global_allocator]
static ALLOCATOR: coracle_program::Allocator = coracle_program::Allocator;

fn main() -> ExitCode {
    let Flags { connection, config } = Flags::parse();
    let connection = connection.alone_in("the node controller".to_owned());
    coracle_program::main(async |stop| {
        config.validate()?;
        connection
            .run("coracle-node-controller", "", stop, |context| coracle_node_controller::run(context, config, None))
            .await
    })
}
