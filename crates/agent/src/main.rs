use std::process::ExitCode;

use clap::Parser;
use coracle_agent::{Config, Join, Machine, MachineFlags};
use coracle_client::Connection;

/// Coracle's node agent.
///
/// It registers one node, sends its heartbeats, and runs the pods that are bound to it. Containers are simulated:
/// nothing is pulled or executed. Run one for each node. `coracle up` has its own.
#[derive(Parser)]
#[command(name = "coracle-agent", version)]
struct Flags {
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    join: Join,
    #[command(flatten)]
    machine: MachineFlags,
    #[command(flatten)]
    config: Config,
}

#[global_allocator]
static ALLOCATOR: coracle_program::Allocator = coracle_program::Allocator;

fn main() -> ExitCode {
    let Flags { connection, join, machine, config } = Flags::parse();
    coracle_program::main(async |mut stop| {
        let machine = Machine::detect(machine).await?;
        let node = machine.name.clone();
        tokio::select! {
            joined = join.run(&connection, &node) => joined?,
            () = stop.requested() => return Ok(()),
        }
        connection.run("coracle-agent", &node, stop, |context| coracle_agent::run(context, config, machine)).await
    })
}
