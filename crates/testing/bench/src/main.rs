//! The `coracle-bench` command. Internal: see `docs/stability.md`.

mod connection;
mod figures;
mod kubeconfig;
mod load;
mod meter;
mod nodes;
mod pods;
mod progress;
mod rows;
mod scale;
mod watch;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::figures::Figures;
use crate::kubeconfig::Server;
use crate::meter::Meter;

/// Measures a Kubernetes API server, and checks every answer. Use a cluster that you can throw away.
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
    /// Measure throughput and delay
    Rows(rows::Plan),
    /// Take one step of a scale run, on a cluster whose nodes run pods
    #[command(subcommand)]
    Scale(scale::Step),
}

async fn measure(flags: &Flags) -> anyhow::Result<Figures> {
    let (server, meter) = (Server::read(&flags.kubeconfig)?, Meter::new(flags.pid.clone()));
    match &flags.command {
        Command::Rows(plan) => rows::run(&server, &meter, plan).await,
        Command::Scale(step) => scale::run(&server, &meter, step).await,
    }
}

fn run(flags: &Flags) -> anyhow::Result<()> {
    // Each watcher takes a descriptor. If the limit cannot rise, connecting says so.
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    // One thread, so that the server has the rest of the machine.
    let figures = tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(measure(flags))?;
    println!("{}", if flags.json { serde_json::to_string(&figures)? } else { figures.to_string() });
    Ok(())
}

/// The system's would hand memory back after each large read, and make the client the limit.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let Err(error) = run(&Flags::parse()) else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}
