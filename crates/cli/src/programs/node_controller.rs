//! The flags and the `main` of `coracle-node-controller`.

use std::process::ExitCode;

use clap::Parser;
use coracle_node_controller::Config;

use crate::component::ComponentFlags;
use crate::{backends, process};

/// Coracle's node controller.
///
/// It gives each node a subnet for its pods, notices nodes that stop sending heartbeats, taints unhealthy nodes and
/// evicts the pods that may not stay on them. Run one per cluster. `coracle up` has one built in.
#[derive(Parser)]
#[command(name = "coracle-node-controller", version)]
struct Flags {
    #[command(flatten)]
    component: ComponentFlags,
    #[command(flatten)]
    config: Config,
}

/// Parses the command line and runs the program.
pub fn main() -> ExitCode {
    let Flags { component, config } = Flags::parse();
    let component = component.fenced_as("the node controller".to_owned());
    process::run(async |shutdown| {
        config.validate()?;
        let inventory = backends::inventory(&config);
        component
            .run("coracle-node-controller", "", shutdown, |context| {
                coracle_node_controller::run(context, config, inventory)
            })
            .await
    })
}
