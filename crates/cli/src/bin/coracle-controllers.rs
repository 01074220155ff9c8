//! The controllers as a program of their own.

use std::process::ExitCode;

use clap::Parser;
use coracle_client::Connection;
use coracle_controllers::Config;

/// Runs Coracle's controllers against an API server.
///
/// Controllers turn what you ask for into what exists: they make the pods of Deployments, Jobs and the other
/// workloads, give each namespace its service account, empty deleted namespaces, and delete objects whose owners
/// are gone. `coracle up` already includes them; use this program to run them apart.
#[derive(Parser)]
#[command(
    name = "coracle-controllers",
    version,
    after_help = "Example:\n  coracle-controllers --kubeconfig .coracle/controllers.kubeconfig"
)]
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
    coracle_program::main(async |stop| {
        let authority = connection.authority()?;
        connection
            .run("coracle-controllers", "", stop, |context| coracle_controllers::run(context, config, authority))
            .await
    })
}
