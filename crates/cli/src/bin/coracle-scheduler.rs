use std::process::ExitCode;

use clap::Parser;
use coracle_client::Connection;

/// Chooses a node for each pod that has none.
///
/// It watches a Coracle API server, binds each new pod to the best node that has room for it, and preempts pods
/// of lower priority when there is none. `kubectl describe pod` shows why a pod is waiting. `coracle up` already
/// includes a scheduler; run this program when the components are separate processes.
#[derive(Parser)]
#[command(
    name = "coracle-scheduler",
    version,
    after_help = "Example:\n  coracle-scheduler --kubeconfig .coracle/scheduler.kubeconfig"
)]
struct Command {
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    config: coracle_scheduler::Config,
}

#[global_allocator]
static ALLOCATOR: coracle_program::Allocator = coracle_program::Allocator;

fn main() -> ExitCode {
    let Command { connection, config } = Command::parse();
    let connection = connection.alone_in(format!("the scheduler {}", config.scheduler_name));
    coracle_program::main(async |stop| {
        connection.run("coracle-scheduler", "", stop, |context| coracle_scheduler::run(context, config)).await
    })
}
