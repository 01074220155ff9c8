//! The result of an exploration. Its JSON form is what `--report` writes, and the other formats are made from it.

mod diff;
mod html;
mod junit;
mod markup;
mod redactor;
mod text;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use self::diff::DiffEntry;
pub(crate) use self::redactor::Redactor;
use crate::Options;
use crate::baseline::Baseline;
use crate::compare::Difference;
use crate::findings::{Status, TrialRecord, Trials};
use crate::protocol::Mismatch;
use crate::record::{CleanRun, History, RequestRecord, TimelineEvent};
use crate::state;
use crate::steps::Steps;
use crate::trial::{Pattern, Replay, Trial};

const WORKLOAD_KINDS: [&str; 5] = ["DaemonSet", "Deployment", "Job", "Pod", "StatefulSet"];
const LAST_REQUESTS: usize = 12;
const MAX_NAMES_IN_NOTE: usize = 8;
/// The flags that a replay command leaves out. Each takes a value.
const FLAGS_NOT_REPLAYED: [&str; 4] = ["--html", "--junit", "--replay", "--report"];

/// Everything that the user is told. No part of it holds a Secret's data.
#[derive(Debug, Serialize)]
pub(crate) struct Report {
    /// How many times a cluster and the controller were started.
    pub(crate) runs: usize,
    pub(crate) seconds: f64,
    /// How many writes the controller made in an undisturbed run.
    pub(crate) writes: usize,
    pub(crate) findings: Vec<Finding>,
    pub(crate) trials: Vec<TrialSummary>,
    /// What the user should know, although it is no finding.
    pub(crate) notes: Vec<String>,
    pub(crate) undisturbed_timeline: Vec<TimelineRow>,
}

/// One bug.
#[derive(Debug, Serialize)]
pub(crate) struct Finding {
    pub(crate) title: String,
    pub(crate) pattern: Pattern,
    /// What the explorer did.
    pub(crate) disturbance: String,
    /// The step after which the state differed.
    pub(crate) step: String,
    pub(crate) differences: Vec<DiffEntry>,
    /// Where the expected and the actual side of the differences come from.
    pub(crate) sides: [&'static str; 2],
    /// `None` if no restart could undo the harm, or none was tried.
    pub(crate) restart_heals: Option<bool>,
    pub(crate) last_requests: Vec<String>,
    pub(crate) log: Vec<String>,
    /// The value for `--replay`.
    pub(crate) replay: String,
    /// The whole command that replays this finding.
    pub(crate) command: String,
    /// The other trials that are taken to show the same bug.
    pub(crate) also_shown_by: Vec<OtherTrial>,
    pub(crate) timeline: Vec<TimelineRow>,
}

#[derive(Debug, Serialize)]
pub(crate) struct OtherTrial {
    pub(crate) replay: String,
    pub(crate) title: String,
}

#[derive(Debug, Serialize)]
pub(crate) struct TrialSummary {
    pub(crate) replay: String,
    pub(crate) pattern: Pattern,
    pub(crate) disturbance: String,
    pub(crate) result: TrialResult,
    /// Why the trial was not reached.
    pub(crate) reason: Option<String>,
    /// The number, from 1, of the finding that the trial shows.
    pub(crate) finding: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum TrialResult {
    Passed,
    Failed,
    NotReached,
}

/// One line of a timeline. Reads are left out.
#[derive(Debug, Serialize)]
pub(crate) struct TimelineRow {
    pub(crate) seconds: f64,
    pub(crate) kind: RowKind,
    pub(crate) text: String,
    /// The HTTP status code of a request, or 0 if it got no answer.
    pub(crate) code: Option<u16>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum RowKind {
    Step,
    Disturbance,
    /// A request that changed something.
    Write,
    /// A write that was refused.
    FailedWrite,
}

/// What a report is made from.
pub(crate) struct ReportInputs<'a> {
    pub(crate) options: &'a Options,
    pub(crate) command_line: &'a [OsString],
    pub(crate) steps: &'a Steps,
    pub(crate) baseline: &'a Baseline,
    pub(crate) clean_runs: &'a [CleanRun],
    pub(crate) clean_history: &'a History,
    pub(crate) trials: &'a Trials,
    pub(crate) runs: usize,
    pub(crate) elapsed: Duration,
    /// The reason given for each trial that has no result.
    pub(crate) unfinished_because: &'a str,
    /// The longest quiet period, if it had to be raised above `--quiet`.
    pub(crate) raised_quiet: Option<Duration>,
}

impl ReportInputs<'_> {
    fn replay_string(&self, trial: &Trial) -> String {
        Replay { trial: trial.clone(), quiet: self.raised_quiet }.to_string()
    }
}

impl Report {
    /// How many trials have this result.
    fn count(&self, result: TrialResult) -> usize {
        self.trials.iter().filter(|trial| trial.result == result).count()
    }

    pub(crate) fn new(inputs: &ReportInputs<'_>) -> Self {
        let records = &inputs.trials.records;
        let redactor = Redactor::new(records.iter().map(|record| &record.history).chain([inputs.clean_history]));
        let groups = inputs.trials.findings();
        let planned = records.iter().enumerate().filter(|(_, record)| !record.is_control);
        let summarise = |(index, record): (usize, &TrialRecord)| {
            let finding = groups.iter().position(|group| group.contains(&index)).map(|position| position + 1);
            summarise_trial(inputs, record, finding, &redactor)
        };
        Self {
            runs: inputs.runs,
            seconds: inputs.elapsed.as_secs_f64(),
            writes: inputs.clean_runs.first().map_or(0, |run| run.writes.len()),
            findings: groups.iter().map(|group| finding(inputs, group, &redactor)).collect(),
            trials: planned.map(summarise).collect(),
            notes: notes(inputs),
            undisturbed_timeline: timeline(inputs.clean_history),
        }
    }
}

/// Fails now, and not after minutes of work, if a report has no folder to go to.
pub(crate) fn check_destinations(options: &Options) -> Result<()> {
    for file in [&options.report, &options.html, &options.junit].into_iter().flatten() {
        let folder = std::path::absolute(file)?.with_file_name("");
        ensure!(
            folder.is_dir() && !file.is_dir(),
            "cannot write {}: it must be a file in a folder that exists",
            file.display()
        );
    }
    Ok(())
}

/// Prints the report, and writes the files that the flags ask for.
pub(crate) fn write(report: &Report, options: &Options) -> Result<()> {
    let save = |file: &Path, content: String| {
        std::fs::write(file, content).with_context(|| format!("cannot write {}", file.display()))
    };
    // A reader that has gone, such as `head`, is no reason to lose the files.
    let _ = std::io::stdout().write_all(text::render(report).as_bytes());
    if let Some(file) = &options.report {
        save(file, serde_json::to_string_pretty(report)? + "\n")?;
    }
    if let Some(file) = &options.html {
        save(file, html::render(report))?;
    }
    if let Some(file) = &options.junit {
        save(file, junit::render(report))?;
    }
    Ok(())
}

fn summarise_trial(
    inputs: &ReportInputs<'_>,
    record: &TrialRecord,
    finding: Option<usize>,
    redactor: &Redactor,
) -> TrialSummary {
    let reason = match &record.status {
        _ if finding.is_some() => None,
        Status::Passed | Status::NeverRecreated => None,
        Status::NotReached(reason) => Some(redactor.hide(reason)),
        Status::Pending => Some(inputs.unfinished_because.to_owned()),
        Status::Suspect(mismatch)
        | Status::AwaitingPatientRun(mismatch)
        | Status::Differs { mismatch, .. }
        | Status::Confirmed(mismatch)
        | Status::Duplicate(mismatch) => Some(format!(
            "{} before a suspect was confirmed ({}), so try it with --replay",
            inputs.unfinished_because,
            title(&describe_differences(&record.trial, Some(mismatch), redactor))
        )),
    };
    let result = match (finding, &reason) {
        (Some(_), _) => TrialResult::Failed,
        (None, Some(_)) => TrialResult::NotReached,
        (None, None) => TrialResult::Passed,
    };
    let TrialRecord { trial, .. } = record;
    TrialSummary {
        replay: inputs.replay_string(trial),
        pattern: trial.pattern(),
        disturbance: trial.describe(inputs.steps),
        result,
        reason,
        finding,
    }
}

fn finding(inputs: &ReportInputs<'_>, group: &[usize], redactor: &Redactor) -> Finding {
    let differences_of = |record: &TrialRecord| describe_differences(&record.trial, record.status.mismatch(), redactor);
    let other_trial = |index: &usize| {
        let other = &inputs.trials.records[*index];
        OtherTrial { replay: inputs.replay_string(&other.trial), title: title(&differences_of(other)) }
    };
    let record = &inputs.trials.records[group[0]];
    let mismatch = record.status.mismatch();
    let differences = differences_of(record);
    // A controller that polls would fill the list with one request, so each is shown only at its last time.
    let mut seen = BTreeSet::new();
    let newest_first = record.history.requests().rev().map(describe_request).filter(|line| seen.insert(line.clone()));
    let mut last_requests = Vec::from_iter(newest_first.take(LAST_REQUESTS));
    last_requests.reverse();
    Finding {
        title: title(&differences),
        pattern: record.trial.pattern(),
        disturbance: record.trial.describe(inputs.steps),
        step: mismatch.map(|mismatch| inputs.steps.describe(mismatch.step)).unwrap_or_default(),
        differences,
        sides: match is_trial_the_reference(&record.trial) {
            true => ["applied at once", "applied in turn"],
            false => ["expected", "this run"],
        },
        restart_heals: mismatch.and_then(|mismatch| mismatch.restart_heals),
        last_requests,
        log: record.history.log.iter().map(|line| redactor.hide(line)).collect(),
        replay: inputs.replay_string(&record.trial),
        command: replay_command(inputs.command_line, &inputs.replay_string(&record.trial)),
        also_shown_by: group[1..].iter().map(other_trial).collect(),
        timeline: timeline(&record.history),
    }
}

fn describe_differences(trial: &Trial, mismatch: Option<&Mismatch>, redactor: &Redactor) -> Vec<DiffEntry> {
    let mut differences = mismatch.map(|mismatch| mismatch.differences.clone()).unwrap_or_default();
    if is_trial_the_reference(trial) {
        differences = differences.into_iter().map(Difference::reversed).collect();
    }
    // A missing object says more than the status that reports it, and a Deployment more than its RoleBinding.
    differences.sort_by_key(|difference| {
        let is_workload = WORKLOAD_KINDS.contains(&state::kind_of(&difference.object));
        (difference.path.starts_with("status"), !difference.path.is_empty(), !is_workload)
    });
    differences.iter().map(|difference| DiffEntry::new(difference, redactor)).collect()
}

fn title(differences: &[DiffEntry]) -> String {
    differences.first().map(|first| first.summary.clone()).unwrap_or_default()
}

/// A spec that is applied at once has no history, so it is the ordinary run that has kept something from an old spec.
fn is_trial_the_reference(trial: &Trial) -> bool {
    matches!(trial, Trial::SkipTo { .. })
}

fn request_text(request: &RequestRecord) -> String {
    format!("{} {}", request.verb, request.object.trim_end_matches('/'))
}

fn describe_request(request: &RequestRecord) -> String {
    match request.code {
        0 => format!("{}: no answer", request_text(request)),
        code => format!("{}: {code}", request_text(request)),
    }
}

fn timeline(history: &History) -> Vec<TimelineRow> {
    let mut rows = Vec::new();
    for entry in &history.timeline {
        let (kind, text, code) = match &entry.event {
            TimelineEvent::UserAction(what) => (RowKind::Step, what.clone(), None),
            TimelineEvent::Disturbance(what) => (RowKind::Disturbance, what.clone(), None),
            TimelineEvent::Request(request) if request.committed => {
                (RowKind::Write, request_text(request), Some(request.code))
            }
            TimelineEvent::Request(request) if request.is_write() && request.code >= 400 => {
                (RowKind::FailedWrite, request_text(request), Some(request.code))
            }
            TimelineEvent::Request(_) => continue,
        };
        rows.push(TimelineRow { seconds: entry.at.as_secs_f64(), kind, text, code });
    }
    rows
}

fn replay_command(command_line: &[OsString], replay: &str) -> String {
    let mut words = Vec::new();
    let mut arguments = command_line.iter().map(|argument| argument.to_string_lossy().into_owned());
    while let Some(argument) = arguments.next() {
        if FLAGS_NOT_REPLAYED.contains(&argument.as_str()) {
            arguments.next();
        } else if argument != "--keep"
            && !argument.split_once('=').is_some_and(|(flag, _)| FLAGS_NOT_REPLAYED.contains(&flag))
        {
            words.push(argument);
        }
    }
    // After `--`, a flag would be taken for a step.
    let end_of_flags = words.iter().position(|word| word == "--").unwrap_or(words.len());
    words.splice(end_of_flags..end_of_flags, ["--replay".to_owned(), replay.to_owned()]);
    // Quoting fails only on a NUL, which no argument can hold.
    shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()
}

fn notes(inputs: &ReportInputs<'_>) -> Vec<String> {
    let Some(clean) = inputs.clean_runs.first() else {
        return vec![
            "Nothing was disturbed, because the undisturbed runs already show this. Fix it, and explore again."
                .to_owned(),
        ];
    };
    let mut notes = Vec::new();
    let mut note = |sentence: &str, names: BTreeSet<String>| {
        if !names.is_empty() {
            let more = if names.len() > MAX_NAMES_IN_NOTE {
                format!(" and {} more", names.len() - MAX_NAMES_IN_NOTE)
            } else {
                String::new()
            };
            notes.push(format!(
                "{sentence}: {}{more}.",
                Vec::from_iter(names.into_iter().take(MAX_NAMES_IN_NOTE)).join(", ")
            ));
        }
    };
    let created =
        clean.writes.iter().filter(|write| write.created).map(|write| inputs.baseline.canonical_id(&write.object));
    let remains = |id: &String| inputs.baseline.steps.last().is_some_and(|last| last.state.contains_key(id));
    note(
        "The controller made these, and they are still there after the final deletion",
        created.filter(remains).collect(),
    );
    let never_recreated = inputs.trials.records.iter().filter_map(|record| match (&record.status, &record.trial) {
        (Status::NeverRecreated, Trial::DeleteChild { object, .. }) => Some(object.clone()),
        _ => None,
    });
    note("Once deleted, these do not come back, even after a restart", never_recreated.collect());
    let noise = inputs.baseline.noise.iter().map(|(object, path)| format!("{object} {path}").trim_end().to_owned());
    note("These differ between undisturbed runs, and were not compared", noise.collect());
    let forbidden = inputs.clean_history.requests().filter(|request| request.code == 403);
    note("These requests were forbidden in an undisturbed run", forbidden.map(request_text).collect());
    if !clean.accepts_stale_lists && inputs.options.replay.is_none() && inputs.options.tries(Pattern::StaleRestart) {
        notes.push("No stale restart was tried: the controller never lists at resourceVersion=0, so it never gets an old list.".to_owned());
    }
    notes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replay_command_is_quoted_and_writes_no_report() {
        let line = [
            "coracle",
            "explore",
            "--controller",
            "./run $X",
            "--report",
            "r.json",
            "--html=r.html",
            "--keep",
            "a.yaml",
        ];
        let command = replay_command(&line.map(OsString::from), "crash:1:create:1:Job/default/a-*");
        assert_eq!(
            command,
            "coracle explore --controller './run $X' a.yaml --replay 'crash:1:create:1:Job/default/a-*'"
        );
    }
}
