//! What each trial does, from the controller's start to its last check.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use super::run::{Flow, Run};
use crate::compare::{self, Change, Difference, Strictness};
use crate::protocol::{Mode, Outcome};
use crate::record::CleanRun;
use crate::state::{DELETION_TIMESTAMP, Group, ObjectId, State};
use crate::trial::{SpecChange, Trial, Trigger, WriteFault};
use crate::{processes, spec_changes};

/// How long an idle controller is watched in every exploration. Beside a suspect, it is watched for the patience.
const IDLE_WINDOW: Duration = Duration::from_secs(12);

/// Carries out the run's trial.
pub(super) async fn play(run: &mut Run) -> Flow<Outcome> {
    match run.job.trial.clone() {
        Trial::Learn => return learn(run).await,
        Trial::Idle { step } => return stay_idle(run, step).await,
        Trial::Undisturbed => run_until(run, run.job.steps.last()).await?,
        Trial::AtWrite(fault, trigger) => fault_at_write(run, fault, trigger).await?,
        Trial::StaleRestart { step, delete } => stale_restart(run, step, delete).await?,
        Trial::MissedSteps { first, last } => miss_steps(run, first..=last).await?,
        Trial::SkipTo { step } => skip_to(run, step).await?,
        Trial::Revert { step } => revert(run, step).await?,
        Trial::ChangeSpec(change) => change_spec(run, change).await?,
        Trial::DeleteChild { step, object } => delete_child(run, step, &object).await?,
        Trial::RestartAtRest { step } => restart_at_rest(run, step).await?,
    }
    Ok(Outcome::Passed)
}

/// Starts the controller and runs the steps up to this one.
async fn run_until(run: &mut Run, step: usize) -> Flow {
    run.start_controller().await?;
    run_steps(run, 1..=step).await
}

/// Runs each step, and checks that it ends as in an undisturbed run.
async fn run_steps(run: &mut Run, steps: RangeInclusive<usize>) -> Flow {
    for step in steps {
        let before = run.state();
        run.do_step(step).await?;
        run.check(&|run, state| {
            let mut differences = compare::with_baseline(run.baseline(), step, state, Strictness::SameHistory);
            differences.extend(compare::replaced_during(run.baseline(), step, &before, state));
            if matches!(run.job.trial, Trial::AtWrite(WriteFault::HoldEvents, _)) && run.is_disturbed {
                differences.extend(compare::excess_creates(run.baseline(), step, &creates_during(run, step)));
            }
            differences
        })
        .await?;
        if run.tracker().is_fault_due() {
            return Err(not_reached("the controller did not make this write"));
        }
    }
    Ok(())
}

fn creates_during(run: &Run, step: usize) -> BTreeMap<ObjectId, usize> {
    let mut creates = BTreeMap::new();
    for (_, write) in run.tracker().writes.iter().filter(|(_, write)| write.step == step && write.created) {
        *creates.entry(run.baseline().canonical_id(&write.object)).or_default() += 1;
    }
    creates
}

async fn check_step(run: &mut Run, step: usize, strictness: Strictness) -> Flow {
    run.check(&|run, state| compare::with_baseline(run.baseline(), step, state, strictness)).await
}

/// Waits for rest in a state that no undisturbed run has had. A controller may loop for as long as a spec is bad.
async fn wait_for_unknown_state(run: &mut Run) -> Flow {
    let quiet = run.job.quiet.iter().copied().max().unwrap_or(run.options.quiet);
    run.wait_for_rest(quiet).await.map(drop)
}

fn not_reached(reason: &str) -> Outcome {
    Outcome::NotReached(reason.to_owned())
}

async fn learn(run: &mut Run) -> Flow<Outcome> {
    let mut clean = CleanRun::default();
    let began = Instant::now();
    run.start_controller().await?;
    let mut restless = run.wait_for_rest(run.options.quiet / 2).await?;
    clean.startup = run.tracker().last_new_request.duration_since(began);
    clean.startup_watches = run.tracker().watches.clone();
    for step in 1..=run.job.steps.last() {
        if restless.is_some() {
            break;
        }
        run.do_step(step).await?;
        let manifests = run.job.steps.manifests(step);
        clean.applied.extend(run.cluster.locate(manifests).iter().map(|object| object.id()));
        clean.schemas.extend(run.cluster.schemas(manifests));
        if step == run.job.steps.last() {
            wait_for_finalizers(run, &clean.applied).await?;
        }
        restless = run.wait_for_rest(run.job.quiet[step - 1]).await?;
        clean.states.push(run.observer.objects().cloned().collect());
    }
    if let Some(difference) = restless {
        return Err(run.mismatch(vec![difference]));
    }
    let tracker = run.tracker();
    clean.writes = tracker.writes.iter().map(|(_, write)| write.clone()).collect();
    clean.watches = tracker.watches.clone();
    clean.accepts_stale_lists = tracker.accepts_stale_lists;
    clean.resident_bytes = processes::resident_bytes(std::process::id());
    Ok(Outcome::Learned(Box::new(clean)))
}

/// Waits until the deleted objects of the steps are gone. Built-in controllers remove a namespace, if they run at all.
async fn wait_for_finalizers(run: &mut Run, applied: &BTreeSet<ObjectId>) -> Flow {
    run.check(&|run, _| {
        let is_held =
            |id: &ObjectId| applied.contains(id) && !id.starts_with("Namespace/") && !run.baseline().ignores(id, "");
        let held = run
            .observer
            .objects()
            .filter(|object| is_held(&object.id) && object.fields.contains_key(DELETION_TIMESTAMP));
        held.map(|object| {
            let mut group = Group::default();
            group.add(object.fields.clone().into_iter());
            Difference::new(&object.id, "", Change::StuckDeleting { finalizers: compare::finalizers(&group) })
        })
        .collect()
    })
    .await
}

/// A controller that waits for a timer looks as if it were at rest. This finds out whether it was.
async fn stay_idle(run: &mut Run, step: usize) -> Flow<Outcome> {
    run_until(run, step).await?;
    let window = match run.job.mode {
        Mode::Patient => run.options.patience.mul_f64(0.85),
        _ => IDLE_WINDOW.min(run.options.patience),
    };
    let began = Instant::now();
    let mut differences = Vec::new();
    let mut change_counts = BTreeMap::<_, usize>::new();
    let mut last_change = None;
    while began.elapsed() < window {
        if !run.tick().await? {
            continue;
        }
        let current = compare::with_baseline(run.baseline(), step, &run.state(), Strictness::SameHistory);
        for new in current.iter().filter(|difference| !differences.contains(*difference)) {
            *change_counts.entry(new.location()).or_default() += 1;
            last_change.get_or_insert(began.elapsed());
        }
        differences = current;
    }
    change_counts.retain(|(_, path), count| *count > 1 && !path.is_empty());
    // A difference that has gone again means nothing: a large operator can leave its final state briefly.
    Ok(match last_change {
        _ if !change_counts.is_empty() => Outcome::Periodic(change_counts.into_keys().collect()),
        Some(after) if !differences.is_empty() => Outcome::ChangedLate { step, after },
        _ => Outcome::Passed,
    })
}

/// The later steps run too, because harm can show late: a missing finalizer shows only at the deletion.
async fn fault_at_write(run: &mut Run, fault: WriteFault, trigger: Trigger) -> Flow {
    run.tracker().armed = Some((fault, trigger));
    run_until(run, run.job.steps.last()).await
}

async fn restart_at_rest(run: &mut Run, step: usize) -> Flow {
    run_until(run, step).await?;
    wait_for_unknown_state(run).await?;
    let before = run.state();
    run.kill_controller().await?;
    run.start_controller().await?;
    check_unchanged(run, &before, false).await?;
    run_steps(run, step + 1..=run.job.steps.last()).await
}

async fn check_unchanged(run: &mut Run, before: &State, may_regenerate: bool) -> Flow {
    run.check(&|run, state| compare::with_earlier(run.baseline(), before, state, may_regenerate)).await
}

async fn stale_restart(run: &mut Run, step: usize, delete: usize) -> Flow {
    run_until(run, step - 1).await?;
    let mut revision = run.cluster.registry().reader().revision();
    run_steps(run, step..=step).await?;
    if delete > 0 {
        let before_delete =
            run.tracker().revisions_before_deletes.get(&step).and_then(|all| all.get(delete - 1).copied());
        revision = before_delete.ok_or_else(|| not_reached("the controller did not make this delete"))?;
        wait_for_unknown_state(run).await?;
        run.apply("applied the earlier steps' objects again", run.job.steps.applied_by(step - 1)).await?;
    }
    wait_for_unknown_state(run).await?;
    let before = run.state();
    run.kill_controller().await?;
    run.serve_stale_lists(revision);
    run.start_controller().await?;
    check_unchanged(run, &before, true).await?;
    if run.tracker().has_served_stale_list {
        Ok(())
    } else {
        Err(not_reached("the controller made no list at resourceVersion=0"))
    }
}

async fn miss_steps(run: &mut Run, missed: RangeInclusive<usize>) -> Flow {
    let first = *missed.start();
    let last = *missed.end();
    run_until(run, first - 1).await?;
    run.kill_controller().await?;
    for step in missed {
        run.do_step(step).await?;
        // The built-in controllers finish with one step before the next, as they would while a pod is being replaced.
        run.wait_for_rest(run.options.quiet / 4).await?;
    }
    run.start_controller().await?;
    if first < last {
        return check_step(run, last, Strictness::OtherHistory).await;
    }
    check_step(run, last, Strictness::SameHistory).await?;
    run_steps(run, last + 1..=run.job.steps.last()).await
}

async fn skip_to(run: &mut Run, step: usize) -> Flow {
    run.start_controller().await?;
    run.tracker().step = step;
    let what = format!("applied the objects of {} at once", run.job.steps.describe(step));
    run.apply(&what, run.job.steps.applied_by(step)).await?;
    check_step(run, step, Strictness::OtherHistory).await
}

async fn revert(run: &mut Run, step: usize) -> Flow {
    run_until(run, step).await?;
    let what = format!("went back to {}", run.job.steps.describe(step - 1));
    run.apply(&what, run.job.steps.applied_by(step - 1)).await?;
    run.tracker().step = step - 1;
    check_step(run, step - 1, Strictness::OtherHistory).await
}

async fn change_spec(run: &mut Run, change: SpecChange) -> Flow {
    let SpecChange { step, index, pointer, value, is_bad } = change;
    let original = run.job.steps.applied_by(step).remove(index);
    let mut changed = original.clone();
    if !spec_changes::set(&mut changed.object, &pointer, value.clone()) {
        return Err(not_reached("the object has no such field"));
    }
    run_until(run, step).await?;
    match run.apply(&format!("set {pointer} to {value}"), vec![changed]).await {
        // Validation is the best defence against a bad spec.
        Err(Outcome::NotReached(_)) if is_bad => return Ok(()),
        applied => applied?,
    }
    wait_for_unknown_state(run).await?;
    run.apply(&format!("took back the change to {pointer}"), vec![original]).await?;
    check_step(run, step, if is_bad { Strictness::AfterBadSpec } else { Strictness::OtherHistory }).await
}

async fn delete_child(run: &mut Run, step: usize, id: &ObjectId) -> Flow {
    run_until(run, step).await?;
    // A reconcile that is still under way would bring the child back without any watch.
    wait_for_unknown_state(run).await?;
    let child = run.observer.entries.iter().find(|(_, entry)| run.baseline().canonical_id(&entry.observed.id) == *id);
    let ((_, key), entry) = child.ok_or_else(|| not_reached("the controller did not make this object"))?;
    run.cluster.delete(&entry.served.kind.resource, key).await?;
    run.disturb(format!("deleted {id}"));
    // What depended on the child may rightly differ now, such as a copy of its password. Only its return counts.
    run.check(&|run, state| {
        let mut differences = compare::with_baseline(run.baseline(), step, state, Strictness::SameHistory);
        differences.retain(|difference| difference.object == *id && difference.path.is_empty());
        differences
    })
    .await
}
