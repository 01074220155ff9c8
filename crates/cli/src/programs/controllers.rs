//! The flags and the `main` of `coracle-controllers`.

use std::process::ExitCode;

use clap::Parser;
use coracle_controllers::Config;

use crate::component::ComponentFlags;
use crate::process;

/// Runs Coracle's controllers against an API server.
///
/// Controllers turn what you ask for into what exists: they make the pods of Deployments, Jobs and the other
/// workloads, give each namespace its service account, empty deleted namespaces, and delete objects whose owners
/// are gone. `coracle up` already includes them; use this program to run them in their own process.
#[derive(Parser)]
#[command(
    name = "coracle-controllers",
    version,
    after_help = "Example:\n  coracle-controllers --kubeconfig .coracle/controllers.kubeconfig"
)]
struct Flags {
    #[command(flatten)]
    component: ComponentFlags,
    #[command(flatten)]
    config: Config,
}

/// Parses the command line and runs the program.
pub fn main() -> ExitCode {
    let Flags { component, config } = Flags::parse();
    process::run(async |shutdown| {
        let authority = component.authority()?;
        component
            .run("coracle-controllers", "", shutdown, |context| coracle_controllers::run(context, config, authority))
            .await
    })
}
