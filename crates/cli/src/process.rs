//! What every program does around its work: sets up logging, the runtime and signal handlers, and reports errors.

use std::io::IsTerminal;
use std::process::ExitCode;

use coracle_escape::{escape_line, escape_lines};
use futures::future::LocalBoxFuture;
use tokio::runtime::Builder;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::format::debug_fn;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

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
        tokio::spawn(coracle_allocator::release_periodically());
        program(ShutdownSignal { terminate, interrupt }).await
    })
}

fn init_logging(level: LevelFilter) {
    let filter = log_filter(&std::env::var("RUST_LOG").unwrap_or_default(), level);
    // Any field may hold a client's or a webhook's text, which must not forge a log line or control the terminal.
    let fields = debug_fn(|out, field, value| match field.name() {
        "message" => out.write_str(&escape_line(format_args!("{value:?}"))),
        name => write!(out, "{name}={}", escape_line(format_args!("{value:?}"))),
    });
    let lines = tracing_subscriber::fmt::layer()
        .fmt_fields(fields.delimited(" "))
        .with_ansi(std::io::stderr().is_terminal())
        .with_writer(std::io::stderr);
    tracing_subscriber::registry().with(lines).with(filter).init();
}

/// Reads the comma-separated directives of `RUST_LOG`. One that is invalid is skipped, because the variable may be meant
/// for the user's own program. Without any directive, everything is logged at `level`.
fn log_filter(directives: &str, level: LevelFilter) -> Targets {
    let is_valid = |directive: &&str| {
        let parsed = directive.parse::<Targets>();
        parsed.inspect_err(|error| eprintln!("ignoring {directive:?} in RUST_LOG: {error}")).is_ok()
    };
    let valid = Vec::from_iter(directives.split(',').map(str::trim).filter(|each| !each.is_empty()).filter(is_valid));
    let filter = (!valid.is_empty()).then(|| valid.join(",").parse().ok()).flatten();
    filter.unwrap_or_else(|| Targets::new().with_default(level))
}

/// Runs blocking work on a plain thread. The runtime would wait for `spawn_blocking`, so Ctrl-C could not end the command.
pub(crate) async fn on_own_thread<T: Send + 'static>(
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> anyhow::Result<T> {
    let (sender, outcome) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || sender.send(work()));
    outcome.await?
}

#[cfg(test)]
mod tests {
    use tracing::Level;

    use super::*;

    #[test]
    fn rust_log_sets_a_level_for_each_module_and_an_invalid_directive_is_skipped() {
        for (directives, scheduler, other) in [
            ("", Some(Level::WARN), Some(Level::WARN)),
            ("a=loud", Some(Level::WARN), Some(Level::WARN)),
            ("DEBUG", Some(Level::DEBUG), Some(Level::DEBUG)),
            ("coracle=debug,", Some(Level::DEBUG), None),
            ("info, a=loud,coracle_scheduler=debug", Some(Level::DEBUG), Some(Level::INFO)),
        ] {
            let filter = log_filter(directives, LevelFilter::WARN);
            let levels = [Level::TRACE, Level::DEBUG, Level::INFO, Level::WARN, Level::ERROR];
            let lowest = |module| levels.into_iter().find(|level| filter.would_enable(module, level));
            assert_eq!([lowest("coracle_scheduler::queue"), lowest("h2")], [scheduler, other], "{directives}");
        }
    }
}
