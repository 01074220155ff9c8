//! What every program does around its work: sets up logging, the runtime and signal handlers, and reports errors.

use std::io::IsTerminal;
use std::process::ExitCode;

use coracle_escape::{escape_line, escape_lines};
use futures::future::LocalBoxFuture;
use tokio::runtime::Builder;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::fmt::format::debug_fn;

/// Receives SIGTERM and SIGINT. While it exists, those signals do not kill the process.
pub(crate) struct ShutdownSignal {
    terminate: Signal,
    interrupt: Signal,
}

impl ShutdownSignal {
    /// Waits until either signal arrives.
    pub(crate) async fn requested(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
        tracing::info!("stopping");
    }
}

/// Runs a program with logs on standard error, filtered by `RUST_LOG`. If it fails, prints the error with its causes.
pub(crate) fn run(program: impl AsyncFnOnce(ShutdownSignal) -> anyhow::Result<()>) -> ExitCode {
    run_at_level(LevelFilter::INFO, Box::new(|shutdown| Box::pin(program(shutdown))))
}

/// Like [`run`], but logs only warnings by default. It is for a program that shares its terminal with another.
pub(crate) fn run_quietly(program: impl AsyncFnOnce(ShutdownSignal) -> anyhow::Result<()>) -> ExitCode {
    run_at_level(LevelFilter::WARN, Box::new(|shutdown| Box::pin(program(shutdown))))
}

/// Like [`run`], for a command that does one thing and exits. A signal makes it fail with "interrupted".
pub(crate) fn run_to_completion(command: LocalBoxFuture<'_, anyhow::Result<()>>) -> ExitCode {
    run(async |mut shutdown| {
        tokio::select! {
            outcome = command => outcome,
            () = shutdown.requested() => anyhow::bail!("interrupted"),
        }
    })
}

/// A program's work. It is boxed so that the code around it is compiled once, and not once for each program.
type Program<'a> = Box<dyn FnOnce(ShutdownSignal) -> LocalBoxFuture<'a, anyhow::Result<()>> + 'a>;

fn run_at_level(level: LevelFilter, program: Program<'_>) -> ExitCode {
    init_logging(level);
    match block_on(program) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            // Further lines are indented, so that no part of an error can be mistaken for a line of the log.
            eprintln!("error: {}", escape_lines(format_args!("{error:#}")).replace('\n', "\n  "));
            ExitCode::FAILURE
        }
    }
}

fn block_on(program: Program<'_>) -> anyhow::Result<()> {
    coracle_idle::build_runtime(Builder::new_multi_thread())?.block_on(async {
        let terminate = signal(SignalKind::terminate())?;
        let interrupt = signal(SignalKind::interrupt())?;
        tokio::spawn(crate::allocator::release_periodically());
        program(ShutdownSignal { terminate, interrupt }).await
    })
}

fn init_logging(level: LevelFilter) {
    // Any field may hold a client's or a webhook's text, which must not forge a log line or control the terminal.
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
}

/// Runs blocking work on a plain thread. The runtime would wait for `spawn_blocking`, so Ctrl-C could not end the command.
pub(crate) async fn on_own_thread<T: Send + 'static>(
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> anyhow::Result<T> {
    let (sender, outcome) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || sender.send(work()));
    outcome.await?
}
