//! Lists the trials for one controller, the likeliest to find a bug first.

use std::collections::{BTreeMap, BTreeSet};

use crate::baseline::Baseline;
use crate::record::CleanRun;
use crate::spec_changes;
use crate::state;
use crate::steps::Steps;
use crate::trial::{Trial, Trigger, WriteFault};

/// Events are held from each of a step's first writes to one kind. Later writes seldom show anything new.
const MAX_HOLDS_PER_KIND: usize = 3;
const MAX_STALE_RESTARTS_PER_STEP: usize = 3;

/// Plans every trial. `runs` are the undisturbed runs that `baseline` was learned from.
pub(crate) fn plan(steps: &Steps, baseline: &Baseline, runs: &[CleanRun]) -> Vec<Trial> {
    let triggers = common_triggers(baseline, runs);
    let last = steps.last();
    let user_steps = || 1..last;

    // These are few, and each covers a whole step.
    let mut trials = Vec::from_iter((1..=last).map(|step| Trial::Idle { step }));
    trials.extend(user_steps().skip(1).filter(|step| steps.only_apply_until(*step)).map(|step| Trial::SkipTo { step }));
    trials.extend(user_steps().filter(|step| steps.can_revert(*step)).map(|step| Trial::Revert { step }));
    trials.extend(user_steps().map(|step| Trial::RestartAtRest { step }));
    trials.extend((1..=last).map(|step| Trial::MissedSteps { first: step, last: step }));
    trials.extend((1..last).map(|first| Trial::MissedSteps { first, last: first + 1 }));

    let changed_step = user_steps().rfind(|step| steps.only_apply_until(*step));
    let changes = changed_step.map(|step| spec_changes::invent(steps, step, &runs[0].schemas)).unwrap_or_default();
    let at_each_write =
        |fault| spread_over_kinds(&triggers).map(move |trigger| Trial::AtWrite(fault, trigger.clone())).collect();
    let queues: [Vec<Trial>; 7] = [
        at_each_write(WriteFault::Crash),
        at_each_write(WriteFault::Fail),
        at_each_write(WriteFault::LoseReply),
        held_events(&triggers, &runs[0].watches),
        deleted_children(steps, baseline, &runs[0]),
        changes.into_iter().map(Trial::ChangeSpec).collect(),
        if runs[0].accepts_stale_lists { stale_restarts(steps, &triggers) } else { Vec::new() },
    ];
    // The patterns take turns, so that a short budget still tries each of them.
    let longest = queues.iter().map(Vec::len).max().unwrap_or_default();
    trials.extend((0..longest).flat_map(|turn| queues.iter().filter_map(move |queue| queue.get(turn).cloned())));
    trials
}

/// The writes that every undisturbed run made, in the order of the first run.
fn common_triggers(baseline: &Baseline, runs: &[CleanRun]) -> Vec<Trigger> {
    let triggers_of = |run: &CleanRun| -> Vec<Trigger> {
        let mut counts = BTreeMap::<_, usize>::new();
        let mut triggers = Vec::new();
        for write in &run.writes {
            let object = baseline.canonical_id(&write.object);
            let count = counts.entry((write.step, &write.verb, object.clone())).or_default();
            *count += 1;
            triggers.push(Trigger { step: write.step, verb: write.verb.clone(), occurrence: *count, object });
        }
        triggers
    };
    let others = Vec::from_iter(runs[1..].iter().map(|run| BTreeSet::from_iter(triggers_of(run))));
    triggers_of(&runs[0]).into_iter().filter(|trigger| others.iter().all(|other| other.contains(trigger))).collect()
}

/// How many earlier triggers have the same step, verb and kind as each one. Such writes often share their code.
fn repeats(triggers: &[Trigger]) -> impl Iterator<Item = (usize, &Trigger)> {
    let mut seen = BTreeMap::<_, usize>::new();
    triggers.iter().map(move |trigger| {
        let count = seen.entry((trigger.step, &trigger.verb, state::kind_of(&trigger.object))).or_default();
        *count += 1;
        (*count - 1, trigger)
    })
}

fn spread_over_kinds(triggers: &[Trigger]) -> impl Iterator<Item = &Trigger> {
    let mut ranked = Vec::from_iter(repeats(triggers));
    ranked.sort_by_key(|(repeat, _)| *repeat);
    ranked.into_iter().map(|(_, trigger)| trigger)
}

fn held_events(triggers: &[Trigger], watched_kinds: &BTreeSet<String>) -> Vec<Trial> {
    let is_watched = |trigger: &Trigger| watched_kinds.contains(state::kind_of(&trigger.object));
    let mut ranked = Vec::from_iter(
        repeats(triggers).filter(|(repeat, trigger)| *repeat < MAX_HOLDS_PER_KIND && is_watched(trigger)),
    );
    // A create with a generated name is the write that a stale cache most often repeats.
    ranked.sort_by_key(|(repeat, trigger)| (!state::is_generated(&trigger.object), *repeat));
    ranked.into_iter().map(|(_, trigger)| Trial::AtWrite(WriteFault::HoldEvents, trigger.clone())).collect()
}

/// Deletes each object that the controller made, after the last step at which it exists.
fn deleted_children(steps: &Steps, baseline: &Baseline, run: &CleanRun) -> Vec<Trial> {
    let created = BTreeSet::from_iter(
        run.writes.iter().filter(|write| write.created).map(|write| baseline.canonical_id(&write.object)),
    );
    let mut seen = BTreeMap::<String, usize>::new();
    let mut ranked = Vec::new();
    // Deleting one of these deletes a great deal more, which the controller cannot bring back.
    for object in
        created.into_iter().filter(|id| !["Namespace", "CustomResourceDefinition"].contains(&state::kind_of(id)))
    {
        if let Some(step) = (1..steps.last()).rfind(|step| baseline.steps[step - 1].state.contains_key(&object)) {
            let repeat = seen.entry(state::kind_of(&object).to_owned()).or_default();
            *repeat += 1;
            ranked.push((*repeat, Trial::DeleteChild { step, object }));
        }
    }
    ranked.sort_by_key(|(repeat, _)| *repeat);
    ranked.into_iter().map(|(_, trial)| trial).collect()
}

fn stale_restarts(steps: &Steps, triggers: &[Trigger]) -> Vec<Trial> {
    let mut trials = Vec::new();
    for step in (2..=steps.last()).rev() {
        let deletes =
            triggers.iter().filter(|trigger| trigger.step == step && trigger.verb.starts_with("delete")).count();
        trials
            .extend((1..=deletes.min(MAX_STALE_RESTARTS_PER_STEP)).map(|delete| Trial::StaleRestart { step, delete }));
    }
    trials.extend((2..steps.last()).map(|step| Trial::StaleRestart { step, delete: 0 }));
    trials
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::RequestRecord;
    use crate::steps::{Action, Step};

    fn run_with(writes: &[(&str, &str)]) -> CleanRun {
        let write = |(verb, object): &(&str, &str)| RequestRecord {
            step: 1,
            verb: (*verb).to_owned(),
            object: (*object).to_owned(),
            code: 200,
            committed: true,
            created: false,
        };
        CleanRun { states: vec![Vec::new(); 2], writes: writes.iter().map(write).collect(), ..CleanRun::default() }
    }

    #[test]
    fn only_writes_of_every_run_are_triggers_and_new_kinds_come_first() {
        let common = [("patch", "Pod/x/a"), ("patch", "Pod/x/a"), ("create", "Secret/x/b")];
        let runs = [run_with(&[&common[..], &[("patch", "Pod/x/a")]].concat()), run_with(&common)];
        let steps = Steps::new(vec![Step { name: "fail".to_owned(), action: Action::FailNode("node01".to_owned()) }]);
        let trials = plan(&steps, &Baseline::default().learn(&runs).unwrap(), &runs);
        let crashes = Vec::from_iter(trials.iter().map(Trial::to_string).filter(|replay| replay.starts_with("crash")));
        assert_eq!(crashes, ["crash:1:patch:1:Pod/x/a", "crash:1:create:1:Secret/x/b", "crash:1:patch:2:Pod/x/a"]);
        assert!(trials.iter().all(|trial| trial.fits(&steps)));
    }
}
