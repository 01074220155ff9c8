//! The `coracle` command.

mod cli;

use std::process::ExitCode;

use clap::Parser;
use coracle_host::Config;

/// A miniature Kubernetes control plane. Start with `coracle up`.
#[derive(Parser)]
#[command(name = "coracle", version)]
enum Command {
    /// Run a cluster in this process until Ctrl-C
    ///
    /// Once the cluster is ready, DIR/kubeconfig is written: point kubectl at it. Pods are scheduled and go through
    /// their life cycle on simulated nodes; no container is really run unless --runtime says so. Objects are kept
    /// in DIR across restarts. RUST_LOG=debug logs more.
    Up(Box<Config>),
    /// Run a command against a new in-memory cluster, and exit with its status
    ///
    /// The command gets KUBECONFIG, and the signals that this program gets. If a signal ends it, the status is 128 plus
    /// the signal's number. If it succeeds but `coracle verify` would fail, the status is 1.
    /// For example: coracle run --nodes 1 -f crds -- go test ./...
    Run(Box<cli::run::Run>),
    /// Fill a folder for KUBEBUILDER_ASSETS, so that controller-runtime's envtest runs Coracle
    ///
    /// It gets links to this program named etcd and kube-apiserver, and its full path is printed. While the tests run,
    /// CORACLE_ENVTEST=gc adds garbage collection and the deletion of namespaces, =controllers adds every controller,
    /// and =nodes adds the scheduler and three simulated nodes too.
    Envtest(cli::envtest::Envtest),
    #[command(hide = true)]
    Hold(Box<cli::hold::Hold>),
    #[command(hide = true)]
    Object(cli::object::Object),
    /// Make the API server misbehave towards its clients
    Fault(cli::fault::Inject),
    /// Start a seeded mix of faults that any correct controller must survive; `fault clear` stops it
    Chaos(cli::fault::Chaos),
    /// Print the requests that a client has made
    Journal(cli::journal::Journal),
    /// Print the smallest Role or ClusterRole that allows all that a client has asked for
    Rbac(cli::journal::Rbac),
    /// Save the cluster's objects, with their uids and status
    Snapshot(cli::snapshot::Take),
    /// Save all of a running cluster at one revision, with its keys
    Backup(cli::backup::Backup),
    /// Make a new cluster from a backup, or load a snapshot or the output of `kubectl get -o yaml` into a running one
    Restore(cli::restore::Restore),
    /// Show the cluster's time, or advance it
    Clock(cli::time::Clock),
    /// Wait until the cluster has nothing to do and nobody is writing, or say who is
    Settle(cli::time::Settle),
    /// Add, stop, partition, restore or remove simulated nodes
    Node(cli::node::Node),
    /// Crash, finish or script simulated containers
    Pod(cli::pod::Pod),
    /// Show what each scheduling rule says about each node, for one pod
    Why(cli::pod::Why),
    /// Fail if a fault or a pod rule has not matched anything, or an annotation was malformed
    Verify(cli::verify::Verify),
}

#[global_allocator]
static ALLOCATOR: coracle_program::Allocator = coracle_program::Allocator;

fn main() -> ExitCode {
    if let Some(code) = coracle_agent::in_container().or_else(cli::envtest::stand_in) {
        return code;
    }
    match Command::parse() {
        Command::Up(config) => coracle_program::main(async |stop| cli::up::run(*config, stop).await),
        Command::Run(run) => cli::run::main(*run),
        Command::Envtest(envtest) => cli::once(envtest.run()),
        Command::Hold(hold) => coracle_program::quiet_main(async |stop| hold.run(stop).await),
        Command::Object(object) => cli::once(object.run()),
        Command::Fault(command) => cli::once(command.run()),
        Command::Chaos(command) => cli::once(command.run()),
        Command::Journal(command) => cli::once(command.run()),
        Command::Rbac(command) => cli::once(command.run()),
        Command::Snapshot(command) => cli::once(command.run()),
        Command::Backup(command) => cli::once(command.run()),
        Command::Restore(command) => cli::once(command.run()),
        Command::Clock(command) => cli::once(command.run()),
        Command::Settle(command) => cli::once(command.run()),
        Command::Node(command) => cli::once(command.run()),
        Command::Pod(command) => cli::once(command.run()),
        Command::Why(command) => cli::once(command.run()),
        Command::Verify(command) => cli::once(command.run()),
    }
}
