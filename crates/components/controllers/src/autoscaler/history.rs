//! Remembers an autoscaler's recent recommendations and changes, and uses them to damp the next change.

use std::time::Duration;

use coracle_api::Time;

use super::replicas::CPU_INITIALIZATION_PERIOD;
use super::view::{ScalingRules, Spec};

/// A replica count that stabilization or a limit may have changed.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Adjusted {
    pub(super) replicas: i32,
    /// The reason for a condition, if the count was changed.
    pub(super) reason: Option<&'static str>,
}

/// What a sync saw and did: the target's replicas, the count that the metrics asked for, and the count that it chose.
pub(super) type Outcome = (i32, Option<i32>, i32);

/// The past of one autoscaler. As in Kubernetes, it is lost when the controller restarts.
#[derive(Debug, Default)]
pub(super) struct History {
    /// The counts that the metrics have asked for, oldest first.
    recommendations: Vec<(Time, i32)>,
    /// The number of replicas that each change has added, which is negative if it removed some.
    changes: Vec<(Time, i32)>,
    /// The latest outcome, and the time since which every sync has had it.
    outcome: Option<(Outcome, Time)>,
}

fn seconds(count: u32) -> Duration {
    Duration::from_secs(count.into())
}

/// Returns the stabilization windows for scaling up and down.
fn windows(spec: &Spec, default_down: Duration) -> (Duration, Duration) {
    let Some(behavior) = &spec.behavior else { return (Duration::ZERO, default_down) };
    let up = behavior.scale_up.stabilization_window_seconds.map_or(Duration::ZERO, seconds);
    (up, behavior.scale_down.stabilization_window_seconds.map_or(default_down, seconds))
}

/// Returns how far back anything that an autoscaler decides can look.
pub(super) fn horizon(spec: &Spec, default_down: Duration) -> Duration {
    let (up, down) = windows(spec, default_down);
    let rules = spec.behavior.iter().flat_map(|behavior| [&behavior.scale_up, &behavior.scale_down]);
    let periods = rules.flat_map(|rules| &rules.policies).map(|policy| seconds(policy.period_seconds));
    periods.fold(up.max(down).max(CPU_INITIALIZATION_PERIOD), Duration::max)
}

impl History {
    /// Begins a sync. The first count that is seen counts as a recommendation, so that a new autoscaler, or a
    /// restarted controller, does not scale down at once.
    pub(super) fn begin_sync(&mut self, current: i32, now: Time, period: Duration, horizon: Duration) {
        match (self.outcome, self.recommendations.last_mut()) {
            (None, None) => self.recommendations.push((now, current)),
            // An advance of the clock skips the syncs of an autoscaler that is at rest. Each would have repeated the
            // last recommendation.
            (Some(((_, Some(_), _), _)), Some((time, _))) => *time = (now - period).max(*time),
            _ => {}
        }
        self.recommendations.retain(|(time, _)| now.since(*time) < horizon);
        self.changes.retain(|(time, _)| now.since(*time) < horizon);
    }

    /// Ends a sync, and returns for how long the syncs have had this outcome.
    pub(super) fn end_sync(&mut self, outcome: Outcome, now: Time) -> Duration {
        let since = self.outcome.filter(|(before, _)| *before == outcome).map_or(now, |(_, since)| since);
        self.outcome = Some((outcome, since));
        now.since(since)
    }

    pub(super) fn record_change(&mut self, added: i32, now: Time) {
        self.changes.push((now, added));
    }

    /// Records the count that the metrics ask for, and returns as much of it as they have asked for throughout the
    /// stabilization window.
    pub(super) fn stabilize(&mut self, spec: &Spec, current: i32, wanted: i32, now: Time, down: Duration) -> Adjusted {
        let (up, down) = windows(spec, down);
        let within = |window: Duration| {
            self.recommendations.iter().filter(move |(time, _)| now.since(*time) < window).map(|(_, count)| *count)
        };
        let lowest = within(up).fold(wanted, i32::min);
        let highest = within(down).fold(wanted, i32::max);
        self.recommendations.push((now, wanted));
        // Without a behavior, an earlier recommendation can also raise the count above the current one.
        let (replicas, is_up) = match spec.behavior {
            None => (highest, false),
            Some(_) => (current.max(lowest).min(highest), wanted >= current),
        };
        let reason = if is_up { "ScaleUpStabilized" } else { "ScaleDownStabilized" };
        Adjusted { replicas, reason: (replicas != wanted).then_some(reason) }
    }

    /// Holds a count within the autoscaler's bounds, and within the rate at which it may change.
    pub(super) fn limit(&self, spec: &Spec, current: i32, wanted: i32, now: Time) -> Adjusted {
        let (floor, ceiling) = match &spec.behavior {
            None => (0, current.saturating_mul(2).max(4)),
            Some(behavior) => (
                self.rate_limit(&behavior.scale_down, -1, current, now).min(current),
                self.rate_limit(&behavior.scale_up, 1, current, now).max(current),
            ),
        };
        let (least, too_few) =
            if floor > spec.min_replicas { (floor, "ScaleDownLimit") } else { (spec.min_replicas, "TooFewReplicas") };
        let (most, too_many) = if ceiling < spec.max_replicas {
            (ceiling, "ScaleUpLimit")
        } else {
            (spec.max_replicas, "TooManyReplicas")
        };
        match wanted {
            _ if wanted < least => Adjusted { replicas: least, reason: Some(too_few) },
            _ if wanted > most => Adjusted { replicas: most, reason: Some(too_many) },
            _ => Adjusted { replicas: wanted, reason: None },
        }
    }

    /// Returns the count that the rules let the target reach now. `direction` is 1 for up, and -1 for down.
    fn rate_limit(&self, rules: &ScalingRules, direction: i32, current: i32, now: Time) -> i32 {
        let limits = rules.policies.iter().map(|policy| {
            let recent = self.changes.iter().filter(|(time, _)| now.since(*time) < seconds(policy.period_seconds));
            let start = recent.fold(current, |count, (_, added)| count.saturating_sub(*added));
            let step = policy.value.saturating_mul(direction);
            let by_percent = f64::from(start) * (1.0 + f64::from(step) / 100.0);
            match &*policy.r#type {
                "Pods" => start.saturating_add(step),
                _ if direction > 0 => by_percent.ceil() as i32,
                _ => by_percent as i32,
            }
        });
        let change = |limit: &i32| i64::from(*limit) * i64::from(direction);
        let chosen = match &*rules.select_policy {
            "Disabled" => None,
            "Min" => limits.min_by_key(change),
            _ => limits.max_by_key(change),
        };
        chosen.unwrap_or(current)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::at;

    const PERIOD: Duration = Duration::from_secs(15);
    const WINDOW: Duration = Duration::from_secs(300);

    /// Syncs at each of these seconds while the metrics ask for the count beside it. Returns the counts chosen.
    fn replay(behavior: Value, mut current: i32, syncs: &[(i64, i32)]) -> Vec<i32> {
        let spec: Spec =
            serde_json::from_value(json!({"minReplicas": 1, "maxReplicas": 50, "behavior": behavior})).unwrap();
        let mut history = History::default();
        let sync = |&(second, wanted): &(i64, i32)| {
            let now = at(second);
            history.begin_sync(current, now, PERIOD, horizon(&spec, WINDOW));
            let stabilized = history.stabilize(&spec, current, wanted, now, WINDOW).replicas;
            let chosen = history.limit(&spec, current, stabilized, now).replicas;
            history.record_change(chosen - current, now);
            history.end_sync((current, Some(wanted), chosen), now);
            current = chosen;
            chosen
        };
        syncs.iter().map(sync).collect()
    }

    #[test]
    fn a_lower_count_must_last_for_the_window_even_after_skipped_syncs() {
        let syncs: Vec<_> = [(0, 8)].into_iter().chain((0..20).map(|step| (9000 + step * 15, 2))).collect();
        assert_eq!(replay(Value::Null, 8, &syncs)[18..], [8, 8, 2]);
    }

    #[test]
    fn a_policy_allows_more_once_its_period_has_passed() {
        let up = json!({"policies": [{"type": "Pods", "value": 2, "periodSeconds": 30}]});
        assert_eq!(replay(json!({"scaleUp": up}), 1, &[(0, 9), (15, 9), (30, 9), (45, 9)]), [3, 3, 5, 5]);
        let down = json!({"stabilizationWindowSeconds": 0, "policies": [{"type": "Percent", "value": 50, "periodSeconds": 30}]});
        assert_eq!(replay(json!({"scaleDown": down}), 9, &[(0, 1), (15, 1), (30, 1)]), [4, 4, 2]);
    }
}
