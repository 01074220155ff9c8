//! The report as it is printed.

use std::collections::{BTreeMap, BTreeSet};

use coracle_escape::escape_line;

use super::{Finding, Report, TrialResult};

const MAX_DIFFERENCES: usize = 12;
const MAX_LOG_LINES: usize = 10;
const MAX_LOG_LINE_CHARS: usize = 240;
const MAX_LISTED_TRIALS: usize = 5;

/// Names, values and log lines come from the controller, so each line is escaped: none can steer the terminal.
pub(super) fn render(report: &Report) -> String {
    let mut lines = Vec::new();
    for (index, finding) in report.findings.iter().enumerate() {
        lines.extend([String::new(), format!("Finding {}: {}", index + 1, finding.title)]);
        lines.extend(finding_lines(finding).into_iter().map(|line| format!("  {line}").trim_end().to_owned()));
    }
    lines.push(String::new());
    lines.extend(report.notes.iter().map(|note| format!("Note: {note}")));
    let mut not_reached = BTreeMap::<&str, Vec<&str>>::new();
    for trial in &report.trials {
        if let Some(reason) = &trial.reason {
            not_reached.entry(reason).or_default().push(&trial.replay);
        }
    }
    for (reason, replays) in not_reached {
        lines.push(format!("Not reached, because {reason}:"));
        lines.extend(limited(replays.iter().map(|replay| format!("  {replay}")).collect(), MAX_LISTED_TRIALS));
    }
    lines.push(summary(report));
    lines.iter().map(|line| escape_line(line) + "\n").collect()
}

/// The last line: how many findings there are, and how the trials ended.
pub(super) fn summary(report: &Report) -> String {
    let findings = match report.findings.len() {
        0 => "No findings".to_owned(),
        1 => "1 finding".to_owned(),
        many => format!("{many} findings"),
    };
    format!(
        "{findings}. Trials: {} passed, {} failed, {} not reached. {} runs in {:.0} s.",
        report.count(TrialResult::Passed),
        report.count(TrialResult::Failed),
        report.count(TrialResult::NotReached),
        report.runs,
        report.seconds
    )
}

/// Whether a restart of the controller repairs the state, in a sentence.
pub(super) fn restart_sentence(finding: &Finding) -> &'static str {
    match finding.restart_heals {
        Some(true) => "A restart of the controller heals it.",
        Some(false) => "A restart of the controller does not heal it.",
        None => "A restart of the controller cannot undo it.",
    }
}

/// The body of a finding, without its title.
pub(super) fn finding_lines(finding: &Finding) -> Vec<String> {
    let mut lines = vec![finding.disturbance.clone(), String::new()];
    lines.push(format!("After {} (- {}, + {}):", finding.step, finding.sides[0], finding.sides[1]));
    let mut object = None;
    for entry in finding.differences.iter().take(MAX_DIFFERENCES) {
        if object.replace(&entry.object) != Some(&entry.object) {
            lines.push(format!("  {}", if entry.object.is_empty() { "the controller" } else { &entry.object }));
        }
        let field = if entry.field.is_empty() { String::new() } else { format!("{}: ", entry.field) };
        lines.extend(entry.expected.iter().map(|value| format!("  - {field}{value}")));
        lines.extend(entry.actual.iter().map(|value| format!("  + {field}{value}")));
    }
    if finding.differences.len() > MAX_DIFFERENCES {
        lines.push(format!("  and {} more", finding.differences.len() - MAX_DIFFERENCES));
    }
    lines.extend([restart_sentence(finding).to_owned(), String::new(), "The controller's last requests:".to_owned()]);
    lines.extend(finding.last_requests.iter().map(|request| format!("  {request}")));
    lines.push(if finding.log.is_empty() { "Its log is empty." } else { "The end of its log:" }.to_owned());
    let log = &finding.log[finding.log.len().saturating_sub(MAX_LOG_LINES)..];
    lines.extend(log.iter().map(|line| format!("  {}", String::from_iter(line.chars().take(MAX_LOG_LINE_CHARS)))));
    if !finding.also_shown_by.is_empty() {
        lines.push("These trials seem to show the same bug:".to_owned());
        // Each different result comes first, so that a second bug among these is not cut off.
        let mut titles = BTreeSet::from([&finding.title]);
        let (new, repeated) = finding.also_shown_by.iter().partition::<Vec<_>, _>(|other| titles.insert(&other.title));
        let others = new.iter().chain(&repeated).map(|other| format!("  {} ({})", other.replay, other.title));
        lines.extend(limited(others.collect(), new.len().clamp(MAX_LISTED_TRIALS, MAX_DIFFERENCES)));
    }
    lines.extend([String::new(), "Replay it:".to_owned(), format!("  {}", finding.command)]);
    lines
}

fn limited(mut lines: Vec<String>, limit: usize) -> Vec<String> {
    if lines.len() > limit {
        let more = lines.split_off(limit).len();
        lines.push(format!("  and {more} more"));
    }
    lines
}
