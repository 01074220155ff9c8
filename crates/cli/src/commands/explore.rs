//! `coracle explore`, as the coordinator and as each of its workers.

use std::process::ExitCode;
use std::sync::Arc;

use coracle_exec::ExecProvider;
use coracle_explore::{Options, Verdict};
use coracle_host::{Backends, Config};
use tokio::runtime::Builder;

use crate::{backends, process};

/// The exit status when nothing could be explored. 1 means that there are findings.
const CANNOT_EXPLORE: u8 = 2;

#[derive(clap::Args)]
// Each trial has a cluster in memory, with a folder and a port of its own.
#[command(mut_arg("port", |flag| flag.hide(true)), mut_arg("memory", |flag| flag.hide(true)))]
#[command(mut_arg("dir", |flag| flag.hide(true)), mut_arg("controller", |flag| flag.required_unless_present("exec")))]
pub(crate) struct Explore {
    #[command(flatten)]
    options: Options,
    #[command(flatten, next_help_heading = "Cluster")]
    config: Config,
}

pub(crate) fn main(Explore { options, config }: Explore) -> ExitCode {
    if options.worker {
        return work(options, config);
    }
    let mut verdict = None;
    process::run_quietly(async |mut shutdown| {
        let interrupted = Box::pin(shutdown.requested());
        verdict = Some(coracle_explore::explore(options, std::env::args_os().collect(), interrupted).await?);
        Ok(())
    });
    match verdict {
        Some(Verdict::NothingFound) => ExitCode::SUCCESS,
        Some(Verdict::Findings) => ExitCode::FAILURE,
        None => ExitCode::from(CANNOT_EXPLORE),
    }
}

/// Dozens of workers run at once, so each has one thread and no log.
fn work(mut options: Options, mut config: Config) -> ExitCode {
    let isolation = if options.isolated { coracle_exec::enter_private_network() } else { Ok(()) };
    config.apiserver.memory = true;
    config.apiserver.port = 0;
    let gate = options.find_controller_in_pods(&config.exec.mappings);
    let start_host: coracle_explore::StartHost = Box::new(|dir, layer| {
        config.apiserver.dir = dir;
        Box::pin(async {
            let programs = Some(Arc::new(ExecProvider::new(&config.exec, gate)?) as _);
            backends::start_host_with(
                config,
                Backends { interceptor_layer: Some(layer), programs, ..Backends::default() },
            )
            .await
        })
    });
    let runtime = coracle_idle::build_runtime(Builder::new_current_thread()).map_err(anyhow::Error::from);
    match runtime.and_then(|runtime| runtime.block_on(coracle_explore::run_worker(options, isolation, start_host))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(CANNOT_EXPLORE)
        }
    }
}
