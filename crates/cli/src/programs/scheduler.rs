//! The flags and the `main` of `coracle-scheduler`.

use std::process::ExitCode;

use clap::Parser;

use crate::component::ComponentFlags;
use crate::process;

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
struct Flags {
    #[command(flatten)]
    component: ComponentFlags,
    #[command(flatten)]
    config: coracle_scheduler::Config,
}

/// Parses the command line and runs the program.
pub fn main() -> ExitCode {
    let Flags { component, config } = Flags::parse();
    let component = component.fenced_as(format!("the scheduler {}", config.scheduler_name));
    process::run(async |shutdown| {
        component.run("coracle-scheduler", "", shutdown, |context| coracle_scheduler::run(context, config)).await
    })
}
