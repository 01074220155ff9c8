//! Makes the undisturbed runs from which the baseline is learned, and explains a controller that cannot be explored.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use coracle_api::Clock;

use crate::baseline::{Baseline, Disagreement};
use crate::compare::Change;
use crate::pool::{Isolation, Pool};
use crate::progress::Progress;
use crate::protocol::{Job, Message, Mismatch, Outcome, RunResult};
use crate::record::{CleanRun, History};
use crate::report::Redactor;

const CLEAN_RUNS: usize = 3;
/// The last run starts this much later, so that a value made from the time in seconds differs and is seen as random.
const STAGGER: Duration = Duration::from_millis(1100);
/// Runs that disagree are tried again with this much more quiet, since one may have been caught in a back-off.
const RETRY_QUIET_FACTOR: u32 = 4;
const LOG_LINES_IN_ERROR: usize = 25;

/// What the undisturbed runs have shown.
pub(crate) enum Lesson {
    Baseline {
        baseline: Box<Baseline>,
        runs: Vec<CleanRun>,
        history: History,
    },
    /// Most of them show a bug already, so there is nothing sound to compare trials with.
    Bug {
        mismatch: Mismatch,
        history: History,
    },
}

/// Runs `job`, which is a learning job, several times. Raises its quiet periods if the runs disagree.
pub(crate) async fn learn(pool: &mut Pool, job: &mut Job, progress: &Progress) -> Result<Lesson> {
    let mut has_retried = false;
    loop {
        let results = match run_side_by_side(pool, job).await? {
            Ok(results) => results,
            Err(failure) => {
                pool.stop_all().await;
                pool.isolation = next_isolation(pool.isolation, &failure, progress)?;
                continue;
            }
        };
        let history = results[0].history.clone();
        let mut runs = Vec::new();
        let mut bugs = Vec::new();
        for result in results {
            match result.outcome {
                Outcome::Learned(run) => runs.push(*run),
                Outcome::Differs(mismatch) => bugs.push(Lesson::Bug { mismatch, history: result.history }),
                _ => {}
            }
        }
        if bugs.len() > 1 {
            return Ok(bugs.remove(0));
        }
        if runs.iter().all(|run| run.writes.is_empty()) && !std::mem::replace(&mut has_retried, true) {
            progress.say("The controller has changed nothing. Learning again, with longer waits.");
            job.quiet.iter_mut().for_each(|quiet| *quiet *= RETRY_QUIET_FACTOR);
            continue;
        }
        let Disagreement { step, object, counts } = match job.baseline.clone().learn(&runs) {
            Ok(baseline) => return Ok(Lesson::Baseline { baseline: Box::new(baseline), runs, history }),
            Err(disagreement) => disagreement,
        };
        if std::mem::replace(&mut has_retried, true) {
            let problem = format!(
                "undisturbed runs differ in a way that cannot be masked: after {}, the number of {object} was {counts:?} in \
                 {} runs. If that is intended, pass --ignore {}",
                job.steps.describe(step),
                counts.len(),
                crate::state::kind_of(&object),
            );
            return Err(with_log(&problem, &history));
        }
        progress.say(&format!("The undisturbed runs differ in {object}. Learning again, with longer waits."));
        job.quiet[step - 1] *= RETRY_QUIET_FACTOR;
    }
}

/// A run in which the controller did not get to the end.
struct Failure {
    result: RunResult,
    /// Whether another copy of the controller was running at the time.
    had_company: bool,
}

async fn run_side_by_side(pool: &mut Pool, job: &Job) -> Result<Result<Vec<RunResult>, Failure>> {
    let is_serial = pool.isolation == Isolation::OneAtATime;
    let first = pool.start(job)?;
    let mut started = 1;
    let mut results = Vec::new();
    let mut stagger = None;
    while results.len() < CLEAN_RUNS {
        let message = tokio::select! {
            message = pool.next() => Some(message),
            Some(()) = futures::future::OptionFuture::from(stagger.as_mut()) => None,
        };
        match message {
            None => stagger = None,
            // The others start only now, so that a command that cannot work fails once and alone.
            Some((id, Message::Connected)) if id == first && started == 1 && !is_serial => {
                stagger = Some(Box::pin(async { Clock::system().sleep(STAGGER).await }));
            }
            Some((_, Message::Finished(result))) if has_failed(&result.outcome) => {
                return Ok(Err(Failure { result: *result, had_company: started > 1 && !is_serial }));
            }
            Some((_, Message::Finished(result))) => {
                results.push(*result);
                if !is_serial {
                    continue;
                }
            }
            Some(_) => continue,
        }
        if started < CLEAN_RUNS {
            pool.start(job)?;
            started += 1;
        }
    }
    Ok(Ok(results))
}

fn exit_status(mismatch: &Mismatch) -> Option<&str> {
    mismatch.differences.iter().find_map(|difference| match &difference.change {
        Change::Exited { status } => Some(status.as_str()),
        _ => None,
    })
}

fn has_failed(outcome: &Outcome) -> bool {
    match outcome {
        Outcome::Learned(_) => false,
        Outcome::Differs(mismatch) => exit_status(mismatch).is_some(),
        _ => true,
    }
}

/// Decides whether the controller may work when it is kept apart from its copies. If not, the error says what failed.
fn next_isolation(current: Isolation, failure: &Failure, progress: &Progress) -> Result<Isolation> {
    let Failure { result: RunResult { outcome, history }, had_company } = failure;
    let log = history.log.join("\n").to_lowercase();
    let has_port_conflict =
        ["address already in use", "address in use", "eaddrinuse"].iter().any(|text| log.contains(text));
    let problem = match outcome {
        Outcome::CannotIsolate(why) => {
            progress.say(&format!(
                "This machine allows no network namespace ({why}), so the trials run one at a time. To run them side by side, \
                 turn off the controller's fixed ports, for example with --metrics-bind-address=0 --health-probe-bind-address=0."
            ));
            return Ok(Isolation::OneAtATime);
        }
        Outcome::Error(error) => bail!("{}", Redactor::new([history]).hide(error)),
        Outcome::Differs(mismatch) => {
            let status = exit_status(mismatch).unwrap_or_default();
            match history.requests().next() {
                Some(_) => format!("the controller ended during an undisturbed run ({status})"),
                None => format!("the controller ended before it asked for any object ({status})"),
            }
        }
        _ => "the controller never connected to the cluster: it must use the file that KUBECONFIG names or, in a pod, its ServiceAccount".to_owned(),
    };
    match current {
        Isolation::None if has_port_conflict => {
            progress.say(
                "The controller listens on a fixed port, so each trial gets a network namespace with only loopback.",
            );
            Ok(Isolation::NetworkNamespace)
        }
        Isolation::None | Isolation::NetworkNamespace if *had_company => {
            progress.say("A copy of the controller failed while others were running. Trying one at a time.");
            Ok(Isolation::OneAtATime)
        }
        _ => Err(with_log(&problem, history)),
    }
}

/// An error that shows the end of the controller's log.
pub(crate) fn with_log(problem: &str, history: &History) -> anyhow::Error {
    let log = history.log[history.log.len().saturating_sub(LOG_LINES_IN_ERROR)..].join("\n");
    match log.is_empty() {
        true => anyhow!("{problem}. Its log is empty"),
        false => anyhow!("{problem}. The end of its log:\n{}", Redactor::new([history]).hide(&log)),
    }
}
