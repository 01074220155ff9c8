//! The coordinator: it learns the baseline, runs the trials side by side, and writes the reports.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::future::LocalBoxFuture;

use crate::baseline::Baseline;
use crate::findings::{BaselineTooEarly, Trials};
use crate::learning::{self, Lesson};
use crate::pool::{Isolation, Pool, WorkerId};
use crate::progress::Progress;
use crate::protocol::{Job, Message, Mode};
use crate::record::{CleanRun, History};
use crate::report::{self, Report, ReportInputs, TrialSummary};
use crate::steps::Steps;
use crate::trial::{Pattern, Trial};
use crate::{Options, plan, processes};

/// How often the coordinator sees whether the CPUs have room for more trials.
const SCHEDULING_INTERVAL: Duration = Duration::from_millis(60);
const MAX_DEFAULT_JOBS: u64 = 96;
/// How often the baseline is learned again because the controller went on after it seemed at rest.
const MAX_RELEARNS: usize = 3;

/// How an exploration has ended. An error means that it could not be made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    NothingFound,
    Findings,
}

/// Explores a controller, and prints the result.
///
/// `command_line` is this program's, which workers are started with and replay commands are made from. When
/// `interrupted` completes, the exploration stops and reports what it has.
pub fn explore(
    options: Options,
    command_line: Vec<OsString>,
    interrupted: LocalBoxFuture<'_, ()>,
) -> LocalBoxFuture<'_, Result<Verdict>> {
    Box::pin(async move {
        let steps = Steps::read(&options.steps)?;
        let manifests = coracle::manifest::read_all(&options.manifests)?;
        ensure!(
            options.replay.as_ref().is_none_or(|replay| replay.trial.fits(&steps)),
            "--replay names a step that these steps do not have"
        );
        report::check_destinations(&options)?;
        let dir =
            tempfile::Builder::new().prefix("coracle-explore-").tempdir().context("cannot make a temporary folder")?;
        let quiet = options.replay.as_ref().and_then(|replay| replay.quiet).unwrap_or(options.quiet);
        let job = Job {
            trial: Trial::Learn,
            mode: Mode::Patient,
            quiet: vec![quiet; steps.last()],
            steps,
            manifests,
            baseline: Baseline::default(),
            parent_dir: dir.path().to_owned(),
        };
        let mut pool = Pool::new(command_line[1..].to_vec());
        if options.jobs == Some(1) {
            pool.isolation = Isolation::OneAtATime;
        }
        let mut explorer = Explorer {
            options,
            job,
            pool,
            progress: Progress::new(),
            trials: Trials::default(),
            clean_runs: Vec::new(),
            clean_history: History::default(),
        };
        let verdict = explorer.run_and_report(&command_line, interrupted).await;
        explorer.pool.stop_all().await;
        explorer.progress.clear();
        verdict
    })
}

struct Explorer {
    options: Options,
    /// What every worker is told. Only its trial and mode change from one to the next.
    job: Job,
    pool: Pool,
    progress: Progress,
    trials: Trials,
    /// Empty until the baseline is learned.
    clean_runs: Vec<CleanRun>,
    clean_history: History,
}

impl Explorer {
    async fn run_and_report(
        &mut self,
        command_line: &[OsString],
        interrupted: LocalBoxFuture<'_, ()>,
    ) -> Result<Verdict> {
        let mut interrupted = pin!(interrupted);
        let budget = self.options.budget;
        let (unfinished_because, is_interrupted) = tokio::select! {
            ended = tokio::time::timeout(budget, self.search()) => {
                ended.unwrap_or(Ok(()))?;
                ("the budget ran out", false)
            }
            () = &mut interrupted => ("the exploration was interrupted", true),
        };
        self.pool.stop_all().await;
        self.progress.clear();
        ensure!(!self.trials.records.is_empty(), "{unfinished_because} before the undisturbed runs had ended");

        let report = Report::new(&ReportInputs {
            options: &self.options,
            command_line,
            steps: &self.job.steps,
            baseline: &self.job.baseline,
            clean_runs: &self.clean_runs,
            clean_history: &self.clean_history,
            trials: &self.trials,
            runs: self.pool.started,
            elapsed: self.progress.began.elapsed(),
            unfinished_because,
            raised_quiet: self.job.quiet.iter().copied().max().filter(|quiet| *quiet > self.options.quiet),
        });
        report::write(&report, &self.options)?;
        if report.findings.is_empty() {
            // A script must not take half an exploration for a pass.
            ensure!(!is_interrupted, "interrupted");
            let has_disturbed = |trial: &TrialSummary| trial.pattern != Pattern::Undisturbed && trial.reason.is_none();
            let is_cut_short = self.trials.open_count() > 0;
            ensure!(
                !is_cut_short || report.trials.iter().any(has_disturbed),
                "the budget ran out before any trial had ended"
            );
            return Ok(Verdict::NothingFound);
        }
        if self.options.keep && !is_interrupted {
            tokio::select! {
                kept = self.keep_first_finding() => kept?,
                () = interrupted => {}
            }
        }
        Ok(Verdict::Findings)
    }

    async fn search(&mut self) -> Result<()> {
        for _ in 0..=MAX_RELEARNS {
            self.job.trial = Trial::Learn;
            self.job.mode = Mode::Patient;
            self.job.baseline = Baseline::ignoring(self.options.ignore.clone(), self.trials.noise());
            self.trials = Trials::default();
            self.progress.say("Learning from three undisturbed runs.");
            match learning::learn(&mut self.pool, &mut self.job, &self.progress).await? {
                Lesson::Bug { mismatch, history } => {
                    self.trials = Trials::with_undisturbed_bug(mismatch, history);
                    return Ok(());
                }
                Lesson::Baseline { baseline, runs, history } => {
                    self.job.baseline = *baseline;
                    self.clean_runs = runs;
                    self.clean_history = history;
                }
            }
            self.trials = Trials::new(self.plan()?);
            let Err(BaselineTooEarly { step, after }) = self.run_trials().await? else { return Ok(()) };
            self.pool.stop_all().await;
            let name = self.job.steps.describe(step);
            self.progress.say(&format!(
                "The controller changed more objects {:.0} s after {name} seemed done.",
                after.as_secs_f64()
            ));
            self.job.quiet[step - 1] += after.mul_f64(1.2);
        }
        let problem = "the controller keeps changing objects after long pauses: raise --quiet above its longest pause, or --ignore them";
        Err(learning::with_log(problem, &self.clean_history))
    }

    fn plan(&self) -> Result<Vec<Trial>> {
        let writes = self.clean_runs[0].writes.len();
        if writes == 0 {
            let refused = self.clean_history.requests().find(|request| request.code == 403);
            let hint = match refused {
                Some(request) => format!("It was forbidden to {} {}", request.verb, request.object),
                None => "If it is very slow to begin, raise --quiet".to_owned(),
            };
            let problem =
                format!("there is nothing to explore: the controller changed no object during the steps. {hint}");
            return Err(learning::with_log(&problem, &self.clean_history));
        }
        if let Some(replay) = &self.options.replay {
            return Ok(vec![if replay.trial == Trial::Learn { Trial::Undisturbed } else { replay.trial.clone() }]);
        }
        let mut trials = plan::plan(&self.job.steps, &self.job.baseline, &self.clean_runs);
        trials.retain(|trial| matches!(trial, Trial::Idle { .. }) || self.options.tries(trial.pattern()));
        self.progress.say(&format!("The controller made {writes} writes. Running {} trials.", trials.len()));
        Ok(trials)
    }

    /// The most workers at once. Most of them are asleep, so memory is the limit and not the number of CPUs.
    fn max_workers(&self) -> usize {
        if self.pool.isolation == Isolation::OneAtATime {
            return 1;
        }
        let each = self.clean_runs.iter().map(|run| run.resident_bytes).max().unwrap_or_default();
        let fitting = (processes::available_bytes() / 2).checked_div(each).unwrap_or(MAX_DEFAULT_JOBS / 4);
        self.options.jobs.map_or(fitting.clamp(1, MAX_DEFAULT_JOBS) as usize, usize::from)
    }

    async fn run_trials(&mut self) -> Result<Result<(), BaselineTooEarly>> {
        let max_workers = self.max_workers();
        let cpus = std::thread::available_parallelism().map_or(1, usize::from);
        let mut workers = HashMap::<WorkerId, usize>::new();
        let mut found = 0;
        let mut announced = 0;
        let mut scheduling = tokio::time::interval(SCHEDULING_INTERVAL);
        scheduling.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        while !self.trials.is_complete() {
            let (worker, message) = tokio::select! {
                message = self.pool.next() => message,
                _ = scheduling.tick() => {
                    self.start_trials(&mut workers, max_workers, cpus)?;
                    self.show_progress(found);
                    continue;
                }
            };
            let Some(&index) = workers.get(&worker) else { continue };
            match message {
                Message::Suspect(mismatch) => self.trials.suspect(index, mismatch),
                Message::Finished(result) => {
                    workers.remove(&worker);
                    if let Err(too_early) = self.trials.finish(index, *result) {
                        return Ok(Err(too_early));
                    }
                }
                Message::Connected | Message::Kept(_) => continue,
            }
            let duplicates = BTreeSet::from_iter(self.trials.review());
            workers.extract_if(|_, index| duplicates.contains(index)).for_each(|(worker, _)| self.pool.stop(worker));
            self.job.baseline.noise.extend(self.trials.noise());
            found = self.trials.findings().len();
            if found > announced {
                announced = found;
                let replay = self.trials.records[index].trial.to_string();
                self.progress.say(&format!("Found a bug with {replay}. The report comes at the end, or on Ctrl-C."));
            }
        }
        Ok(Ok(()))
    }

    /// Starts as many queued runs as the CPUs have room for. More would only slow each controller down.
    fn start_trials(&mut self, workers: &mut HashMap<WorkerId, usize>, max_workers: usize, cpus: usize) -> Result<()> {
        if self.trials.queue.is_empty() || self.pool.running() >= max_workers {
            return Ok(());
        }
        // The count includes this thread.
        let idle_cpus = (cpus * 2).saturating_sub(processes::runnable_threads(std::process::id())).min(cpus);
        for _ in 0..idle_cpus.min(max_workers - self.pool.running()) {
            let Some((index, mode)) = self.trials.queue.pop_front() else { break };
            self.job.trial = self.trials.records[index].trial.clone();
            self.job.mode = mode;
            workers.insert(self.pool.start(&self.job)?, index);
        }
        Ok(())
    }

    fn show_progress(&mut self, findings: usize) {
        let planned = self.trials.planned().count();
        let done = planned - self.trials.open_count();
        let running = self.pool.running();
        self.progress.status(&format!("{done} of {planned} trials done, {running} running, {findings} found"));
    }

    /// Runs the first finding's trial again, and holds its cluster until the caller drops this future.
    async fn keep_first_finding(&mut self) -> Result<()> {
        let record = &self.trials.records[self.trials.findings()[0][0]];
        self.job.trial = record.trial.clone();
        self.job.mode = Mode::Keep(record.status.mismatch().context("a finding has no mismatch")?.symptom());
        // kubectl could not reach into a network namespace, and a lone controller needs none.
        self.pool.isolation = Isolation::None;
        self.progress.say("Bringing about finding 1 again, to keep its cluster.");
        self.pool.start(&self.job)?;
        loop {
            match self.pool.next().await {
                (_, Message::Kept(kubeconfig)) => {
                    let log = kubeconfig.with_file_name("controller.log");
                    println!(
                        "The cluster and the controller run until Ctrl-C. The controller's log is {}",
                        log.display()
                    );
                    println!("export KUBECONFIG={}", kubeconfig.display());
                }
                (_, Message::Finished(_)) => bail!("the finding did not show again, so no cluster is kept"),
                _ => {}
            }
        }
    }
}
