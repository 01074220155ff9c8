//! `coracle-bench`, a load generator for any Kubernetes API server.
//!
//! It has two subcommands: `rows` measures throughput and latency, and `scale` takes one step of a scale run. The scripts
//! in `tools/bench` start the servers and report the figures. It must use only the public REST API and know nothing of
//! Coracle's inside, so that a real kube-apiserver gets the same load. It is internal: see `docs/stability.md`.

mod connection;
mod figures;
mod identity;
mod load;
mod meter;
mod nodes;
mod pods;
mod progress;
mod rows;
mod scale;
mod server;
mod watch;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::figures::Figures;
use crate::meter::Meter;
use crate::server::Server;

/// Measures a Kubernetes API server, and checks every response. Use a cluster that you can throw away.
#[derive(Parser)]
#[command(version)]
struct Flags {
    /// An administrator's kubeconfig, with a token or a client certificate
    #[arg(long, env = "KUBECONFIG", value_name = "FILE")]
    kubeconfig: PathBuf,
    /// Also report the CPU time of these local processes for each operation
    #[arg(long, global = true, value_delimiter = ',')]
    pid: Vec<u32>,
    /// Print the figures as JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Measure throughput and latency
    Rows(rows::RowFlags),
    /// Take one step of a scale run, on a cluster whose nodes run pods
    #[command(subcommand)]
    Scale(scale::Step),
}

async fn measure(flags: &Flags) -> anyhow::Result<Figures> {
    let server = Server::from_kubeconfig(&flags.kubeconfig)?;
    let meter = Meter::new(flags.pid.clone());
    match &flags.command {
        Command::Rows(row_flags) => rows::run(&server, &meter, row_flags).await,
        Command::Scale(step) => scale::run(&server, &meter, step).await,
    }
}

fn run(flags: &Flags) -> anyhow::Result<()> {
    // Each watcher needs a file descriptor. If the limit cannot be raised, connecting fails later with a clear error.
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    // The client uses one thread, so that the server has the rest of the machine.
    let figures = tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(measure(flags))?;
    println!("{}", if flags.json { serde_json::to_string(&figures)? } else { figures.to_string() });
    Ok(())
}

/// The system's allocator returns memory to the kernel after each large read, which would make the client the bottleneck.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let Err(error) = run(&Flags::parse()) else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}
