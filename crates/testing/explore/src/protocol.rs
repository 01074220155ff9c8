//! What the coordinator and a worker tell each other, as one line of JSON for each message.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use coracle::manifest::Manifest;
use serde::{Deserialize, Serialize};

use crate::baseline::{Baseline, FieldRef};
use crate::compare::Difference;
use crate::record::{CleanRun, History};
use crate::steps::Steps;
use crate::trial::Trial;

/// The one message to a worker. The worker stops when its standard input closes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Job {
    pub(crate) trial: Trial,
    pub(crate) mode: Mode,
    pub(crate) steps: Steps,
    /// The objects of `-f`. Only the coordinator can read standard input, and it renders a kustomization once for all.
    pub(crate) manifests: Vec<Manifest>,
    pub(crate) baseline: Baseline,
    /// For each step, how long nothing must change before the controller counts as at rest.
    pub(crate) quiet: Vec<Duration>,
    /// The worker keeps its files in a new folder inside this one.
    pub(crate) parent_dir: PathBuf,
}

/// How a worker treats a state that differs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Mode {
    /// Gives the controller the whole patience to repair it.
    Patient,
    /// Stops soon after the controller rests, and then sees whether a restart repairs it.
    Quick,
    /// Like `Quick`, but waits for a difference at one of these locations, which a patient run has shown.
    Confirm(Symptom),
    /// Like `Confirm`, but leaves the cluster running as it is.
    Keep(Symptom),
}

/// Where a trial has shown differences.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Symptom {
    /// Counts the comparisons of the run, from 1.
    pub(crate) check: usize,
    pub(crate) locations: BTreeSet<FieldRef>,
}

/// A message from a worker.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Message {
    /// The controller has made its first request.
    Connected,
    /// The controller is at rest in a state that differs, and may still retry.
    Suspect(Mismatch),
    /// The cluster of [`Mode::Keep`] is ready, with this kubeconfig.
    Kept(PathBuf),
    Finished(Box<RunResult>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RunResult {
    pub(crate) outcome: Outcome,
    pub(crate) history: History,
}

/// How a run has ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Outcome {
    Learned(Box<CleanRun>),
    Passed,
    Differs(Mismatch),
    /// The disturbance never took place, for this reason. That is no pass.
    NotReached(String),
    /// An idle controller changed something this long after the baseline was taken.
    ChangedLate {
        step: usize,
        after: Duration,
    },
    /// An idle controller keeps changing the values of these fields, at a slow pace.
    Periodic(BTreeSet<FieldRef>),
    NeverConnected,
    /// The worker could not enter a network namespace of its own.
    CannotIsolate(String),
    /// The run could not be set up or carried out.
    Error(String),
}

impl From<anyhow::Error> for Outcome {
    fn from(error: anyhow::Error) -> Self {
        Self::Error(format!("{error:#}"))
    }
}

/// A state that differs from what it should be.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Mismatch {
    /// The step after which it was seen.
    pub(crate) step: usize,
    /// Counts the comparisons of the run, from 1.
    pub(crate) check: usize,
    /// False if the run differed before its disturbance, which is then not the cause.
    pub(crate) is_after_disturbance: bool,
    pub(crate) differences: Vec<Difference>,
    /// `None` if no restart was tried.
    pub(crate) restart_heals: Option<bool>,
}

impl Mismatch {
    pub(crate) fn symptom(&self) -> Symptom {
        Symptom { check: self.check, locations: self.differences.iter().map(Difference::location).collect() }
    }
}
