//! A Job's `podFailurePolicy` and `successPolicy`.

use coracle_objects::pod::ContainerStatus;
use coracle_objects::{Condition, Pod};
use serde::Deserialize;

use super::indexes::Indexes;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct FailurePolicy {
    pub(super) rules: Vec<FailureRule>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct FailureRule {
    action: Action,
    on_exit_codes: Option<ExitCodes>,
    on_pod_conditions: Vec<Condition>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub(super) enum Action {
    FailJob,
    FailIndex,
    Ignore,
    #[default]
    Count,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ExitCodes {
    container_name: Option<String>,
    operator: String,
    values: Vec<i32>,
}

impl ExitCodes {
    fn matches(&self, container: &ContainerStatus) -> bool {
        let code = container.state.terminated.as_ref().map_or(0, |end| end.exit_code);
        code != 0
            && self.container_name.as_ref().is_none_or(|name| *name == container.name)
            && self.values.contains(&code) == (self.operator == "In")
    }
}

impl FailurePolicy {
    /// Returns the action of the first rule that matches a failed pod.
    pub(super) fn action(&self, pod: &Pod) -> Action {
        let status = &pod.status;
        let matches = |rule: &&FailureRule| match &rule.on_exit_codes {
            Some(codes) => {
                status.container_statuses.iter().chain(&status.init_container_statuses).any(|each| codes.matches(each))
            }
            None => rule.on_pod_conditions.iter().any(|wanted| {
                Condition::find(&status.conditions, &wanted.r#type).is_some_and(|found| found.status == wanted.status)
            }),
        };
        self.rules.iter().find(matches).map_or(Action::Count, |rule| rule.action)
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct SuccessPolicy {
    rules: Vec<SuccessRule>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SuccessRule {
    succeeded_indexes: Option<String>,
    succeeded_count: Option<i32>,
}

impl SuccessPolicy {
    /// Returns the position of the first rule that is met.
    pub(super) fn met_rule(&self, succeeded: &Indexes, completions: i32) -> Option<usize> {
        self.rules.iter().position(|rule| {
            let named = rule.succeeded_indexes.as_ref().map(|text| Indexes::parse(text, completions));
            let reached = named.as_ref().map_or_else(|| succeeded.count(), |named| named.count_shared(succeeded));
            reached > 0
                && rule.succeeded_count.or(named.map(|named| named.count())).is_some_and(|needed| reached >= needed)
        })
    }
}
