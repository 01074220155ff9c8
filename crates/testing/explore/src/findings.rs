//! Keeps the result of each trial, decides what to run next, and groups the trials that show one bug.
//!
//! A difference becomes a finding when it has outlasted the patience in one run, has shown again in a second, and is
//! not among the differences that undisturbed control runs show by themselves.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use crate::baseline::FieldRef;
use crate::compare::{Change, Difference};
use crate::protocol::{Mismatch, Mode, Outcome, RunResult};
use crate::record::History;
use crate::state;
use crate::trial::{Pattern, Trial};

/// How many times a trial is replayed before its difference counts as chance.
const MAX_REPLAYS: usize = 2;
/// How many more undisturbed runs start once a trial differs.
const CONTROL_RUNS: usize = 3;

/// One trial and what is known of it.
pub(crate) struct TrialRecord {
    pub(crate) trial: Trial,
    pub(crate) status: Status,
    /// Of the run that the status comes from.
    pub(crate) history: History,
    /// A control run was not planned. It checks the baseline, and is not reported.
    pub(crate) is_control: bool,
    replays: usize,
    has_been_retried: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum Status {
    /// Queued or running.
    Pending,
    /// Running, in a state that differs and that the controller may still repair.
    Suspect(Mismatch),
    /// A deleted child stayed away until a restart. A patient run sees whether it would have come back by itself.
    AwaitingPatientRun(Mismatch),
    /// The difference has outlasted the patience.
    Differs {
        mismatch: Mismatch,
        is_replaying: bool,
    },
    /// It has also shown again in a second run.
    Confirmed(Mismatch),
    /// Stopped while a suspect, because it differed where a confirmed finding does.
    Duplicate(Mismatch),
    Passed,
    /// A deleted child is not brought back even by a restart, so the controller makes it only once.
    NeverRecreated,
    NotReached(String),
}

/// The baseline was taken before the controller had finished a step, and must be learned again.
pub(crate) struct BaselineTooEarly {
    pub(crate) step: usize,
    pub(crate) after: Duration,
}

/// Every trial of an exploration. They are named by their index.
#[derive(Default)]
pub(crate) struct Trials {
    pub(crate) records: Vec<TrialRecord>,
    /// The runs to start, in order.
    pub(crate) queue: VecDeque<(usize, Mode)>,
    /// Where undisturbed runs have differed from the baseline, and how often.
    noise: BTreeMap<FieldRef, usize>,
}

impl Status {
    pub(crate) fn mismatch(&self) -> Option<&Mismatch> {
        match self {
            Self::Differs { mismatch, .. } | Self::Confirmed(mismatch) | Self::Duplicate(mismatch) => Some(mismatch),
            _ => None,
        }
    }

    fn is_open(&self) -> bool {
        matches!(
            self,
            Self::Pending | Self::Suspect(_) | Self::AwaitingPatientRun(_) | Self::Differs { is_replaying: true, .. }
        )
    }
}

impl Trials {
    pub(crate) fn new(plan: Vec<Trial>) -> Self {
        let mut trials = Self::default();
        for trial in plan {
            let mode = first_mode(&trial);
            let index = trials.add(trial, false);
            trials.queue.push_back((index, mode));
        }
        trials
    }

    /// The result of an exploration whose undisturbed runs show a bug already.
    pub(crate) fn with_undisturbed_bug(mismatch: Mismatch, history: History) -> Self {
        let mut trials = Self::default();
        let index = trials.add(Trial::Learn, false);
        trials.records[index].status = Status::Confirmed(mismatch);
        trials.records[index].history = history;
        trials
    }

    fn add(&mut self, trial: Trial, is_control: bool) -> usize {
        let history = History::default();
        self.records.push(TrialRecord {
            trial,
            status: Status::Pending,
            history,
            is_control,
            replays: 0,
            has_been_retried: false,
        });
        self.records.len() - 1
    }

    /// The planned trials, without the control runs.
    pub(crate) fn planned(&self) -> impl Iterator<Item = &TrialRecord> {
        self.records.iter().filter(|record| !record.is_control)
    }

    pub(crate) fn open_count(&self) -> usize {
        self.planned().filter(|record| record.status.is_open()).count()
    }

    /// Control runs matter only to a finding, so they are not waited for if there is none.
    pub(crate) fn is_complete(&self) -> bool {
        self.open_count() == 0
            && (self.findings().is_empty() || !self.records.iter().any(|record| record.status.is_open()))
    }

    /// The locations that are not compared. One undisturbed run with too few or too many objects can be the very race
    /// that a trial forces, so an object's presence needs two.
    pub(crate) fn noise(&self) -> BTreeSet<FieldRef> {
        let is_noise = |((_, path), count): &(&FieldRef, &usize)| !path.is_empty() || **count > 1;
        self.noise.iter().filter(is_noise).map(|(location, _)| location.clone()).collect()
    }

    /// A running trial is at rest in a state that differs.
    pub(crate) fn suspect(&mut self, index: usize, mismatch: Mismatch) {
        if !mismatch.is_after_disturbance {
            return;
        }
        self.start_controls(Some(mismatch.step));
        let status = &mut self.records[index].status;
        if matches!(status, Status::Pending | Status::Suspect(_)) {
            *status = Status::Suspect(mismatch);
        }
    }

    /// Queues the control runs that have not been queued yet. One watches an idle controller after `step` for as long
    /// as a suspect waits, in case a slow timer and not the disturbance makes the difference.
    fn start_controls(&mut self, step: Option<usize>) {
        let wanted = step.map(|step| (Trial::Idle { step }, 1)).into_iter().chain([(Trial::Undisturbed, CONTROL_RUNS)]);
        for (trial, count) in wanted {
            if !self.records.iter().any(|record| record.is_control && record.trial == trial) {
                for _ in 0..count {
                    let index = self.add(trial.clone(), true);
                    self.queue.push_front((index, Mode::Patient));
                }
            }
        }
    }

    /// A run of a trial has ended.
    pub(crate) fn finish(&mut self, index: usize, result: RunResult) -> Result<(), BaselineTooEarly> {
        let RunResult { outcome, history } = result;
        let earlier = std::mem::replace(&mut self.records[index].status, Status::Pending);
        let status = match (earlier, outcome) {
            (_, Outcome::ChangedLate { step, after }) => return Err(BaselineTooEarly { step, after }),
            (Status::Differs { mismatch, .. }, outcome) => {
                self.records[index].status = self.after_replay(index, mismatch, outcome);
                return Ok(());
            }
            (_, Outcome::Periodic(locations)) => {
                self.add_noise(locations);
                Status::Passed
            }
            (_, Outcome::Differs(mismatch)) if !mismatch.is_after_disturbance => {
                self.add_noise(mismatch.symptom().locations.into_iter().filter(|(object, _)| !object.is_empty()));
                self.retry(
                    index,
                    "the run differed from the undisturbed ones, or the controller ended, before the disturbance",
                )
            }
            (Status::AwaitingPatientRun(quick), Outcome::Differs(mismatch)) => {
                Status::Confirmed(Mismatch { restart_heals: quick.restart_heals, ..mismatch })
            }
            (_, Outcome::Differs(mismatch)) => self.after_first_difference(index, mismatch),
            (_, Outcome::Passed | Outcome::Learned(_)) => Status::Passed,
            (_, Outcome::NotReached(reason)) => Status::NotReached(reason),
            (_, Outcome::NeverConnected) => self.retry(index, "the controller did not connect"),
            (_, Outcome::Error(error) | Outcome::CannotIsolate(error)) => self.retry(index, &error),
        };
        self.records[index].status = status;
        self.records[index].history = history;
        Ok(())
    }

    fn after_first_difference(&mut self, index: usize, mismatch: Mismatch) -> Status {
        match mismatch.restart_heals {
            Some(false) => Status::NeverRecreated,
            Some(true) => {
                self.queue.push_front((index, Mode::Patient));
                Status::AwaitingPatientRun(mismatch)
            }
            None => {
                self.start_controls(None);
                Status::Differs { mismatch, is_replaying: false }
            }
        }
    }

    fn after_replay(&self, index: usize, first: Mismatch, outcome: Outcome) -> Status {
        match outcome {
            Outcome::Differs(second) if second.is_after_disturbance && shows_same_symptom(&first, &second) => {
                Status::Confirmed(Mismatch { restart_heals: second.restart_heals, ..first })
            }
            _ if self.records[index].replays < MAX_REPLAYS => Status::Differs { mismatch: first, is_replaying: false },
            _ => Status::NotReached(format!(
                "it differed once in {}, and not when it was replayed",
                first.differences[0].object
            )),
        }
    }

    fn add_noise(&mut self, locations: impl IntoIterator<Item = FieldRef>) {
        locations.into_iter().for_each(|location| *self.noise.entry(location).or_default() += 1);
    }

    /// Queues a trial once more. After a second failure, it counts as not reached.
    fn retry(&mut self, index: usize, reason: &str) -> Status {
        let record = &mut self.records[index];
        if record.is_control || std::mem::replace(&mut record.has_been_retried, true) {
            return Status::NotReached(reason.to_owned());
        }
        self.queue.push_back((index, first_mode(&record.trial)));
        Status::Pending
    }

    /// Draws the consequences of all results so far: drops noise, and queues one replay for each group that has no
    /// confirmed trial. Returns the running trials that need not go on.
    pub(crate) fn review(&mut self) -> Vec<usize> {
        self.drop_noise();
        for group in self.groups() {
            let is_settled = |index: &usize| {
                matches!(self.records[*index].status, Status::Confirmed(_) | Status::Differs { is_replaying: true, .. })
            };
            if group.iter().any(is_settled) {
                continue;
            }
            for index in group {
                let record = &mut self.records[index];
                if let Status::Differs { mismatch, is_replaying } = &mut record.status {
                    *is_replaying = true;
                    record.replays += 1;
                    self.queue.push_front((index, Mode::Confirm(mismatch.symptom())));
                    break;
                }
            }
        }
        let evidence = |record: &TrialRecord| Some((record.trial.pattern(), record.status.mismatch()?.clone()));
        let confirmed =
            Vec::from_iter(self.findings().iter().flatten().filter_map(|index| evidence(&self.records[*index])));
        let mut duplicates = Vec::new();
        for (index, record) in self.records.iter_mut().enumerate() {
            if let Status::Suspect(mismatch) | Status::AwaitingPatientRun(mismatch) = &record.status
                && confirmed.iter().any(|(pattern, finding)| {
                    mismatch.symptom().locations.is_subset(&finding.symptom().locations)
                        && show_same_bug((*pattern, finding), (record.trial.pattern(), mismatch))
                })
            {
                record.status = Status::Duplicate(mismatch.clone());
                duplicates.push(index);
            }
        }
        self.queue.retain(|(index, _)| !duplicates.contains(index));
        duplicates
    }

    /// A trial that stopped at nothing but noise has not got to its later checks, and so runs again.
    fn drop_noise(&mut self) {
        let noise = self.noise();
        for index in 0..self.records.len() {
            let status = &mut self.records[index].status;
            if let Status::Differs { mismatch, is_replaying: false }
            | Status::Confirmed(mismatch)
            | Status::Duplicate(mismatch) = status
            {
                mismatch.differences.retain(|difference| !noise.contains(&difference.location()));
                if mismatch.differences.is_empty() {
                    self.records[index].status =
                        self.retry(index, "it differed only where undisturbed runs differ too");
                }
            }
        }
    }

    /// The groups of trials that have a confirmed one, which comes first in its group.
    pub(crate) fn findings(&self) -> Vec<Vec<usize>> {
        let is_confirmed = |index: &usize| matches!(self.records[*index].status, Status::Confirmed(_));
        let mut groups = self.groups();
        groups.iter_mut().for_each(|group| group.sort_by_key(|index| (!is_confirmed(index), *index)));
        groups.retain(|group| is_confirmed(&group[0]));
        groups.sort();
        groups
    }

    /// Puts together the trials that show one bug.
    fn groups(&self) -> Vec<Vec<usize>> {
        let evidence =
            |index: usize| Some((self.records[index].trial.pattern(), self.records[index].status.mismatch()?));
        let mut groups: Vec<Vec<usize>> = Vec::new();
        for (index, (pattern, mismatch)) in (0..self.records.len()).filter_map(|index| Some((index, evidence(index)?)))
        {
            let is_related = |other| show_same_bug((pattern, mismatch), other);
            let related =
                groups.extract_if(.., |group| group.iter().filter_map(|other| evidence(*other)).any(is_related));
            let mut merged = Vec::from_iter(related.flatten().chain([index]));
            merged.sort_unstable();
            groups.push(merged);
        }
        groups
    }
}

/// A deleted child is first tried quickly. One that no restart brings back is no finding, and needs no patience.
fn first_mode(trial: &Trial) -> Mode {
    if matches!(trial, Trial::DeleteChild { .. } | Trial::Idle { .. }) { Mode::Quick } else { Mode::Patient }
}

/// Whether two trials are taken to show one bug. Trials of one pattern are: a controller that drops errors loses
/// another object in each trial, and still has one bug. Otherwise they must differ in the same place and the same way.
fn show_same_bug((first_pattern, first): (Pattern, &Mismatch), (second_pattern, second): (Pattern, &Mismatch)) -> bool {
    let involves = |pattern| [first_pattern, second_pattern].contains(&pattern);
    // An object that is missing in one trial and left over in another points to two bugs. On another path of specs,
    // either run can be the wrong one, so the direction says nothing.
    let is_opposite = |left: &Difference, right: &Difference| match (&left.change, &right.change) {
        (Change::Count { expected, actual }, Change::Count { expected: other_expected, actual: other_actual }) => {
            left.object == right.object && (actual < expected) != (other_actual < other_expected)
        }
        _ => false,
    };
    let are_opposite =
        first.differences.iter().any(|left| second.differences.iter().any(|right| is_opposite(left, right)));
    first_pattern == second_pattern
        || (!involves(Pattern::DeletedChild)
            && (involves(Pattern::OtherPath) || !are_opposite)
            && shows_same_symptom(first, second))
}

/// Most bugs also leave a status wrong, so a shared status counts only if one of the two has nothing else.
fn shows_same_symptom(first: &Mismatch, second: &Mismatch) -> bool {
    let [first, second] = [first, second].map(|mismatch| mismatch.symptom().locations);
    let is_status = |(_, path): &FieldRef| state::is_within(path, "status");
    let has_only_status = first.iter().all(is_status) || second.iter().all(is_status);
    first.intersection(&second).any(|location| has_only_status || !is_status(location))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn trials(replays: &[&str]) -> Trials {
        let mut trials = Trials::new(replays.iter().map(|replay| replay.parse().unwrap()).collect());
        trials.queue.clear();
        trials
    }

    fn mismatch(object: &str, path: &str) -> Mismatch {
        let differences = vec![Difference::new(object, path, Change::Count { expected: 1, actual: 0 })];
        Mismatch { step: 1, check: 1, is_after_disturbance: true, differences, restart_heals: None }
    }

    fn finish(trials: &mut Trials, index: usize, outcome: Outcome) -> Vec<usize> {
        assert!(trials.finish(index, RunResult { outcome, history: History::default() }).is_ok());
        trials.review()
    }

    #[test]
    fn one_bug_is_one_finding_once_it_has_been_replayed() {
        let mut trials = trials(&["crash:1:create:1:A/a", "fail:1:create:1:B/b", "fail:1:create:1:C/c", "revert:2"]);
        for (index, object) in ["B/b", "B/b", "C/c", "D/d"].into_iter().enumerate() {
            finish(&mut trials, index, Outcome::Differs(mismatch(object, "")));
        }
        assert!(trials.findings().is_empty());
        let replays = trials.queue.iter().filter(|(_, mode)| matches!(mode, Mode::Confirm(_)));
        assert_eq!(Vec::from_iter(replays.map(|(index, _)| *index)), [3, 0]);
        finish(&mut trials, 0, Outcome::Differs(mismatch("B/b", "")));
        finish(&mut trials, 3, Outcome::Differs(mismatch("D/d", "")));
        assert_eq!(trials.findings(), [vec![0, 1, 2], vec![3]]);
    }

    #[test]
    fn a_difference_that_does_not_replay_is_no_finding() {
        let mut trials = trials(&["restart:1"]);
        finish(&mut trials, 0, Outcome::Differs(mismatch("A/a", "")));
        finish(&mut trials, 0, Outcome::Passed);
        finish(&mut trials, 0, Outcome::Passed);
        assert!(matches!(trials.records[0].status, Status::NotReached(_)));
        assert!(trials.is_complete() && trials.findings().is_empty());
    }

    #[test]
    fn a_finding_is_withdrawn_if_a_control_run_shows_it_too() {
        let mut trials = trials(&["restart:1"]);
        finish(&mut trials, 0, Outcome::Differs(mismatch("A/a", "spec.zone")));
        finish(&mut trials, 0, Outcome::Differs(mismatch("A/a", "spec.zone")));
        assert!(trials.findings().len() == 1 && !trials.is_complete());
        finish(
            &mut trials,
            1,
            Outcome::Differs(Mismatch { is_after_disturbance: false, ..mismatch("A/a", "spec.zone") }),
        );
        assert!(trials.findings().is_empty());
        assert_eq!(trials.queue.back(), Some(&(0, Mode::Patient)));
    }

    #[test]
    fn a_deleted_child_is_a_finding_only_if_a_restart_brings_it_back() {
        let mut trials = trials(&["delete-child:1:Job/once", "delete-child:1:Service/web", "crash:1:create:1:A/a"]);
        let quick = |object, heals| Outcome::Differs(Mismatch { restart_heals: Some(heals), ..mismatch(object, "") });
        finish(&mut trials, 0, quick("Job/once", false));
        finish(&mut trials, 1, quick("Service/web", true));
        assert_eq!(trials.queue, [(1, Mode::Patient)]);
        trials.suspect(2, mismatch("Service/web", ""));
        let duplicates = finish(&mut trials, 1, Outcome::Differs(mismatch("Service/web", "")));
        assert_eq!((duplicates, trials.findings()), (vec![], vec![vec![1]]));
    }

    #[test]
    fn a_suspect_is_stopped_only_if_it_differs_as_a_finding_does() {
        let mut trials = trials(&["crash:1:create:1:A/a", "fail:1:create:1:B/b", "miss:1:1"]);
        let mut left_over = mismatch("B/b", "");
        left_over.differences[0].change = Change::Count { expected: 0, actual: 1 };
        trials.suspect(1, mismatch("B/b", ""));
        trials.suspect(2, left_over);
        finish(&mut trials, 0, Outcome::Differs(mismatch("B/b", "")));
        assert_eq!(finish(&mut trials, 0, Outcome::Differs(mismatch("B/b", ""))), [1]);
        assert_eq!(trials.findings(), [[0, 1]]);
    }
}
