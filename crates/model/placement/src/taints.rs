//! Matches a pod's tolerations against a node's taints.

use std::time::Duration;

use coracle_objects::node::{Effect, Taint};
use coracle_objects::pod::Toleration;

/// Returns whether any of the tolerations matches the taint.
pub fn tolerates(tolerations: &[Toleration], taint: &Taint) -> bool {
    tolerations.iter().any(|each| each.tolerates(taint))
}

/// Returns the first taint that has one of these effects and is not tolerated.
pub fn untolerated_taint<'a>(tolerations: &[Toleration], taints: &'a [Taint], effects: &[Effect]) -> Option<&'a Taint> {
    taints.iter().find(|taint| effects.contains(&taint.effect) && !tolerates(tolerations, taint))
}

/// Returns how long a pod may stay on a node with these taints, counting only `NoExecute` ones. `None` means for ever,
/// and zero means that a taint is not tolerated. For each taint, the first matching toleration counts.
pub fn min_toleration_time(tolerations: &[Toleration], taints: &[Taint]) -> Option<Duration> {
    let seconds =
        |taint| tolerations.iter().find(|each| each.tolerates(taint)).map_or(Some(0), |t| t.toleration_seconds);
    let shortest = taints.iter().filter(|taint| taint.effect == Effect::NoExecute).filter_map(seconds).min()?;
    Some(Duration::from_secs(shortest.try_into().unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::parse;

    fn taints() -> Vec<Taint> {
        parse(json!([
            {"key": "a", "value": "1", "effect": "NoExecute"},
            {"key": "b", "effect": "NoExecute"},
            {"key": "c", "effect": "NoSchedule"},
        ]))
    }

    #[test]
    fn only_taints_with_the_given_effects_count() {
        let tolerations: Vec<Toleration> = parse(json!([{"key": "a", "value": "1"}, {"key": "b", "value": "other"}]));
        let first = |effect| untolerated_taint(&tolerations, &taints(), &[effect]).map(|taint| taint.key.clone());
        assert_eq!(first(Effect::NoExecute).as_deref(), Some("b"));
        assert_eq!(first(Effect::NoSchedule).as_deref(), Some("c"));
        assert_eq!(first(Effect::PreferNoSchedule), None);
    }

    #[test]
    fn lt_and_gt_compare_the_taints_value_as_an_integer() {
        for (operator, value, expected) in [
            ("Gt", "1000", true),
            ("Gt", "900", false),
            ("Lt", "-5", true),
            ("Lt", "1000", false),
            ("Gt", "0950", false),
            ("Lt", "high", false),
        ] {
            let toleration = parse(json!({"key": "sla", "operator": operator, "value": "900"}));
            let taint = parse(json!({"key": "sla", "value": value}));
            assert_eq!(tolerates(&[toleration], &taint), expected, "{value} {operator} 900");
        }
    }

    #[test]
    fn a_pod_stays_for_its_shortest_toleration() {
        let of =
            |key: &str, seconds: Option<i64>| json!({"key": key, "operator": "Exists", "tolerationSeconds": seconds});
        for (tolerations, seconds) in [
            (json!([of("", None)]), None),
            (json!([of("a", None)]), Some(0)),
            (json!([of("a", None), of("b", Some(30))]), Some(30)),
            (json!([of("a", Some(60)), of("b", Some(30)), of("", Some(5))]), Some(30)),
            (json!([of("", Some(-1))]), Some(0)),
        ] {
            let tolerations: Vec<Toleration> = parse(tolerations);
            assert_eq!(
                min_toleration_time(&tolerations, &taints()),
                seconds.map(Duration::from_secs),
                "{tolerations:?}"
            );
        }
    }
}
