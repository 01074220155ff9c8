//! The outermost layer of a program: logs, the runtime, signals and the exit status.

use std::io::IsTerminal;
use std::process::ExitCode;

/// For each program's `#[global_allocator]`. Objects are trees of small allocations, at which it is the quicker by far.
pub use mimalloc::MiMalloc as Allocator;
use tokio::runtime::Builder;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::fmt::format::debug_fn;

use crate::{escape_line, escape_lines};

/// A request to stop: SIGTERM or Ctrl-C.
pub struct Stop {
    terminate: Signal,
    interrupt: Signal,
}

impl Stop {
    pub async fn requested(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
        tracing::info!("stopping");
    }
}

/// Runs a program with logs on standard error, filtered by `RUST_LOG`. An error is printed with its causes.
pub fn main(program: impl AsyncFnOnce(Stop) -> anyhow::Result<()>) -> ExitCode {
    run(LevelFilter::INFO, program)
}

/// Like [`main`], for a program that shares its terminal: it logs only warnings unless asked.
pub fn quiet_main(program: impl AsyncFnOnce(Stop) -> anyhow::Result<()>) -> ExitCode {
    run(LevelFilter::WARN, program)
}

fn run(level: LevelFilter, program: impl AsyncFnOnce(Stop) -> anyhow::Result<()>) -> ExitCode {
    // Any field may hold a client's or a webhook's text, which must not start a line or steer a terminal.
    let fields = debug_fn(|out, field, value| match field.name() {
        "message" => out.write_str(&escape_line(format_args!("{value:?}"))),
        name => write!(out, "{name}={}", escape_line(format_args!("{value:?}"))),
    });
    tracing_subscriber::fmt()
        .fmt_fields(fields.delimited(" "))
        .with_env_filter(EnvFilter::builder().with_default_directive(level.into()).from_env_lossy())
        .with_ansi(std::io::stderr().is_terminal())
        .with_writer(std::io::stderr)
        .init();
    let outcome = crate::runtime(Builder::new_multi_thread()).map_err(anyhow::Error::from).and_then(|runtime| {
        runtime.block_on(async {
            let stop =
                Stop { terminate: signal(SignalKind::terminate())?, interrupt: signal(SignalKind::interrupt())? };
            program(stop).await
        })
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            // Further lines are indented, so that no part of an error can pass for a line of the log.
            eprintln!("error: {}", escape_lines(format_args!("{error:#}")).replace('\n', "\n  "));
            ExitCode::FAILURE
        }
    }
}
