//! The flags and the `main` of `coracle`.

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use coracle_host::Config;

use crate::{commands, process};

/// A miniature Kubernetes control plane. Start with `coracle up`.
#[derive(Parser)]
#[command(name = "coracle", version)]
enum Command {
    /// Run a cluster in this process until Ctrl-C
    ///
    /// Once the cluster is ready, DIR/kubeconfig is written: point kubectl at it. Pods are scheduled and go through
    /// their life cycle on simulated nodes; no container is really run unless --exec or --runtime says so. Objects are kept
    /// in DIR across restarts. RUST_LOG=debug logs more.
    Up(Box<Config>),
    /// Run a command against a new in-memory cluster, and exit with its status
    ///
    /// The command gets KUBECONFIG, and the signals that this program gets. If a signal ends it, the status is 128 plus
    /// the signal's number. If it succeeds but `coracle verify` would fail, the status is 1.
    /// For example: coracle run --nodes 1 -f crds -- go test ./...
    Run(Box<commands::run::Run>),
    /// Find a controller's bugs, with no test written
    ///
    /// Runs the steps against the controller many times, each time on a new cluster and with one disturbance, such as a
    /// crash after one write. Reports each run that ends differently from an undisturbed one. The status is 0 if
    /// nothing was found, 1 with findings, and 2 if the controller could not be explored.
    /// For example: coracle explore -f config/crd --controller ./bin/manager create.yaml resize.yaml
    Explore(Box<commands::explore::Explore>),
    /// Fill a folder for KUBEBUILDER_ASSETS, so that controller-runtime's envtest runs Coracle
    ///
    /// The folder gets links to this program named etcd and kube-apiserver, and its full path is printed. While the tests run,
    /// CORACLE_ENVTEST=gc adds garbage collection and the deletion of namespaces, =controllers adds every controller,
    /// and =nodes adds the scheduler and three simulated nodes too.
    Envtest(commands::envtest::Envtest),
    /// Print the script with which a shell completes this program's commands and flags
    ///
    /// For example, in ~/.bashrc: source <(coracle completion bash)
    Completion(commands::completion::Completion),
    #[command(hide = true)]
    Hold(Box<commands::hold::Hold>),
    #[command(hide = true)]
    Object(commands::object::Object),
    /// Make the API server misbehave towards its clients
    Fault(commands::fault::FaultCommand),
    /// Start a seeded mix of faults that any correct controller must survive; `fault clear` stops it
    Chaos(commands::fault::Chaos),
    /// Print the requests that a client has made
    Journal(commands::journal::Journal),
    /// Print a Role or ClusterRole that allows all that a client has asked for, and will ask for after a restart
    Rbac(commands::journal::Rbac),
    /// Write a kubeconfig for a ServiceAccount or for another administrator
    ///
    /// With neither flag, it writes the kubeconfig that the commands use: one context, with its files inline.
    Kubeconfig(commands::kubeconfig::KubeconfigCommand),
    /// Save the cluster's objects, with their uids and status
    Snapshot(commands::snapshot::SnapshotCommand),
    /// Save a whole running cluster at one revision, including its keys
    Backup(commands::backup::Backup),
    /// Make a new cluster from a backup, or load a snapshot or the output of `kubectl get -o yaml` into a running one
    Restore(commands::restore::Restore),
    /// Show the cluster's time, or advance it
    Clock(commands::time::Clock),
    /// Wait until the cluster is idle and no client is writing; on a timeout, name the clients that are
    Settle(commands::time::Settle),
    /// Wait until a client has an open watch, which shows that a controller has started
    WaitForWatch(commands::time::WaitForWatch),
    /// Add, stop, partition, restore or remove simulated nodes
    Node(commands::node::Node),
    /// Crash, finish or script simulated containers
    Pod(commands::pod::Pod),
    /// Map a Service to a program on this host, or let its webhooks admit everything
    Service(commands::service::Service),
    /// Show what each scheduling rule says about each node, for one pod
    Why(commands::pod::Why),
    /// Fail if a fault or a pod rule has not matched anything, or an annotation was malformed
    Verify(commands::verify::Verify),
}

/// Parses the command line and runs the program.
pub fn main() -> ExitCode {
    let task = coracle_exec::run_helper_task().or_else(coracle_docker::run_container_task);
    if let Some(code) = task.or_else(commands::envtest::run_as_envtest_program) {
        return code;
    }
    match Command::parse() {
        Command::Up(config) => process::run(async |shutdown| commands::up::run(*config, shutdown).await),
        Command::Run(run) => commands::run::main(*run),
        Command::Explore(explore) => commands::explore::main(*explore),
        Command::Envtest(envtest) => process::run_to_completion(Box::pin(envtest.run())),
        Command::Completion(completion) => process::run_to_completion(Box::pin(completion.run(Command::command()))),
        Command::Hold(hold) => process::run_quietly(async |shutdown| hold.run(shutdown).await),
        Command::Object(object) => process::run_to_completion(Box::pin(object.run())),
        Command::Fault(command) => process::run_to_completion(Box::pin(command.run())),
        Command::Chaos(command) => process::run_to_completion(Box::pin(command.run())),
        Command::Journal(command) => process::run_to_completion(Box::pin(command.run())),
        Command::Rbac(command) => process::run_to_completion(Box::pin(command.run())),
        Command::Kubeconfig(command) => process::run_to_completion(Box::pin(command.run())),
        Command::Snapshot(command) => process::run_to_completion(Box::pin(command.run())),
        Command::Backup(command) => process::run_to_completion(Box::pin(command.run())),
        Command::Restore(command) => process::run_to_completion(Box::pin(command.run())),
        Command::Clock(command) => process::run_to_completion(Box::pin(command.run())),
        Command::Settle(command) => process::run_to_completion(Box::pin(command.run())),
        Command::WaitForWatch(command) => process::run_to_completion(Box::pin(command.run())),
        Command::Node(command) => process::run_to_completion(Box::pin(command.run())),
        Command::Pod(command) => process::run_to_completion(Box::pin(command.run())),
        Command::Service(command) => process::run_to_completion(Box::pin(command.run())),
        Command::Why(command) => process::run_to_completion(Box::pin(command.run())),
        Command::Verify(command) => process::run_to_completion(Box::pin(command.run())),
    }
}
