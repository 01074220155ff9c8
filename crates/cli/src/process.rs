//! The outermost layer of a program: logs, the runtime, signals and the exit status.

use std::io::IsTerminal;
use std::process::ExitCode;

use coracle_escape::{escape_line, escape_lines};
use tokio::runtime::Builder;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::fmt::format::debug_fn;

/// A request to shutdown: SIGTERM or Ctrl-C.
pub(crate) struct ShutdownSignal {
    terminate: Signal,
    interrupt: Signal,
}

impl ShutdownSignal {
    pub(crate) async fn requested(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
        tracing::info!("stopping");
    }
}

/// Runs a program with logs on standard error, filtered by `RUST_LOG`. An error is printed with its causes.
pub(crate) fn run(program: impl AsyncFnOnce(ShutdownSignal) -> anyhow::Result<()>) -> ExitCode {
    run_at_level(LevelFilter::INFO, program)
}

/// Like [`run`], for a program that shares its terminal: it logs only warnings unless asked.
pub(crate) fn run_quietly(program: impl AsyncFnOnce(ShutdownSignal) -> anyhow::Result<()>) -> ExitCode {
    run_at_level(LevelFilter::WARN, program)
}

fn run_at_level(level: LevelFilter, program: impl AsyncFnOnce(ShutdownSignal) -> anyhow::Result<()>) -> ExitCode {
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
    let outcome =
        coracle_idle::build_runtime(Builder::new_multi_thread()).map_err(anyhow::Error::from).and_then(|runtime| {
            runtime.block_on(async {
                let shutdown = ShutdownSignal {
                    terminate: signal(SignalKind::terminate())?,
                    interrupt: signal(SignalKind::interrupt())?,
                };
                program(shutdown).await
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
