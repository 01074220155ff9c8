//! Tracks which policies and webhooks run again in the second round of mutating admission.

use std::collections::BTreeSet;

use coracle_json::Value;

/// The state that one request's mutating plugins keep between the two rounds.
#[derive(Default)]
pub(super) struct Reinvocation {
    pub(super) policies: Invocations,
    pub(super) webhooks: Invocations,
}

impl Reinvocation {
    /// Returns whether a second round is to run now. There is never a third.
    pub(super) fn begin_second_round(&mut self) -> bool {
        let is_due = !self.policies.is_second_round && (self.policies.has_changed || self.webhooks.has_changed);
        self.policies.is_second_round = true;
        self.webhooks.is_second_round = true;
        is_due
    }
}

/// The invocations of one plugin, each under a key that is the same in both rounds.
#[derive(Default)]
pub(super) struct Invocations {
    is_second_round: bool,
    has_changed: bool,
    /// The invocations with `reinvocationPolicy: IfNeeded` that have seen the latest change.
    current: BTreeSet<String>,
    /// Those that have not.
    outdated: BTreeSet<String>,
    /// The object as the plugin left it, if any invocation is current.
    last_output: Option<Value>,
}

impl Invocations {
    /// Begins the plugin's turn. What other plugins have changed since its last turn counts as a change.
    pub(super) fn begin(&mut self, object: &Value) {
        if self.last_output.take().is_some_and(|last| last != *object) {
            self.record_change();
        }
    }

    pub(super) fn is_due(&self, key: &str) -> bool {
        !self.is_second_round || self.outdated.contains(key)
    }

    pub(super) fn record_change(&mut self) {
        self.has_changed = true;
        self.outdated.append(&mut self.current);
    }

    /// Records an invocation that wants to run again if the object changes after it.
    pub(super) fn record_reinvocable(&mut self, key: &str) {
        self.current.insert(key.to_owned());
    }

    /// Ends the plugin's turn.
    pub(super) fn end(&mut self, object: &Value) {
        self.last_output = (!self.is_second_round && !self.current.is_empty()).then(|| object.clone());
    }
}
