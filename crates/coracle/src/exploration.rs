//! The result of `coracle explore`, as read from the JSON file that its `--report` writes.

use std::fmt;

use anyhow::Context;
use coracle_escape::escape_lines;
use serde::Deserialize;

use crate::error::Result;

/// What [`Explore::run`](crate::Explore::run) has found. It displays as the report that the program printed.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[must_use = "an exploration with findings fails no test until `assert_no_findings` is called"]
pub struct Exploration {
    /// One finding for each bug.
    pub findings: Vec<Finding>,
    /// How many times a cluster and the controller were started.
    pub runs: usize,
    /// The trials that ended as an undisturbed run does.
    pub passed: Vec<Trial>,
    /// The trials that have no result, for example because the budget ran out.
    pub not_reached: Vec<Trial>,
    /// What else the explorer noticed, although it is no finding.
    pub notes: Vec<String>,
    printed_report: String,
}

/// One bug: a disturbance after which the cluster differs from an undisturbed run.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[non_exhaustive]
pub struct Finding {
    /// The main difference, in a few words.
    pub title: String,
    /// The kind of disturbance, named as for `--only`: `crash`, `failed-write` and so on.
    pub pattern: String,
    /// What the explorer did, as a sentence.
    pub disturbance: String,
    /// The step after which the cluster differed.
    pub step: String,
    /// What differs from an undisturbed run.
    pub differences: Vec<Difference>,
    /// Whether restarting the controller removes the differences. It is `None` if that does not apply or was not tried.
    pub restart_heals: Option<bool>,
    /// The controller's last requests, oldest first.
    pub last_requests: Vec<String>,
    /// The end of the controller's output.
    pub log: Vec<String>,
    /// The string for [`Explore::replay`](crate::Explore::replay) that runs this finding's trial alone.
    pub replay: String,
    /// The shell command that replays this finding.
    pub command: String,
}

/// One object or field that differs from an undisturbed run.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[non_exhaustive]
pub struct Difference {
    /// The object. It is empty if the difference is that the controller ended.
    pub object: String,
    /// The field. It is empty if the difference is about the whole object.
    pub field: String,
    /// What an undisturbed run has, or `None` if it has no such field.
    pub expected: Option<String>,
    /// What the disturbed run has, or `None` if it has no such field.
    pub actual: Option<String>,
}

/// One run of the steps with one disturbance.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[non_exhaustive]
pub struct Trial {
    /// The string for [`Explore::replay`](crate::Explore::replay) that runs this trial alone.
    pub replay: String,
    /// The kind of disturbance, named as for `--only`.
    pub pattern: String,
    /// What the explorer did or was to do, as a sentence.
    pub disturbance: String,
    /// Why the trial was not reached, or `None` if it was.
    pub reason: Option<String>,
}

/// The part of the JSON report that the kit reads.
#[derive(Deserialize)]
struct Report {
    runs: usize,
    findings: Vec<Finding>,
    trials: Vec<ReportedTrial>,
    notes: Vec<String>,
}

#[derive(Deserialize)]
struct ReportedTrial {
    /// `passed`, `failed` or `not-reached`.
    result: String,
    #[serde(flatten)]
    trial: Trial,
}

impl Exploration {
    pub(crate) fn from_report(json: &str, printed_report: &str) -> Result<Self> {
        let Report { runs, findings, trials, notes } = serde_json::from_str(json)
            .context("cannot read the explorer's report; the `coracle` program may be of another version")?;
        let with_result = |result: &str| {
            trials.iter().filter(|reported| reported.result == result).map(|reported| reported.trial.clone()).collect()
        };
        Ok(Self {
            findings,
            runs,
            passed: with_result("passed"),
            not_reached: with_result("not-reached"),
            notes,
            printed_report: escape_lines(printed_report.trim()),
        })
    }

    /// Fails the test unless the controller has survived the exploration.
    ///
    /// # Panics
    ///
    /// Panics with the printed report if there is a finding. It also panics if no trial has passed, because the test
    /// has then checked nothing. That happens to a replay whose trial is not reached, such as one that waits for a
    /// write that the controller does not make.
    #[track_caller]
    pub fn assert_no_findings(&self) {
        assert!(self.findings.is_empty(), "the explorer has found a bug:\n\n{self}");
        assert!(!self.passed.is_empty(), "the explorer reached no trial, so this test has checked nothing:\n\n{self}");
    }
}

impl fmt::Display for Exploration {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.printed_report)
    }
}
