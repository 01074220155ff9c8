//! Matches a node against a pod's `nodeSelector` and required node affinity.

use coracle_objects::Node;
use coracle_objects::pod::{NodeSelector, NodeSelectorTerm, PodSpec};

/// Returns whether the node meets the pod's `nodeSelector` and both kinds of required node affinity.
pub fn matches_node(pod: &PodSpec, node: &Node) -> bool {
    pod.node_selector.iter().all(|(key, value)| node.metadata.labels.get(key) == Some(value))
        && matches_affinity(pod, node)
}

/// Returns whether the node meets both kinds of required node affinity. It ignores the `nodeSelector`.
pub fn matches_affinity(pod: &PodSpec, node: &Node) -> bool {
    let required = pod.affinity.as_ref().and_then(|affinity| affinity.node_affinity.required.as_ref());
    required.is_none_or(|selector| selector_matches(selector, node)) && matches_during_execution(pod, node)
}

/// Returns whether the node meets the pod's `requiredDuringSchedulingRequiredDuringExecution`, if the pod has one.
pub fn matches_during_execution(pod: &PodSpec, node: &Node) -> bool {
    let required = pod.affinity.as_ref().and_then(|affinity| affinity.node_affinity.required_during_execution.as_ref());
    required.is_none_or(|selector| selector_matches(selector, node))
}

/// Returns whether any term of the selector matches the node.
pub fn selector_matches(selector: &NodeSelector, node: &Node) -> bool {
    selector.node_selector_terms.iter().any(|term| term_matches(term, node))
}

/// Returns whether the node meets all of the term's requirements. An empty term matches no node.
pub fn term_matches(term: &NodeSelectorTerm, node: &Node) -> bool {
    let field = |key: &str| (key == "metadata.name").then_some(node.metadata.name.as_str());
    !(term.match_expressions.is_empty() && term.match_fields.is_empty())
        && term.match_expressions.iter().all(|each| each.matches(&node.metadata.labels))
        && term.match_fields.iter().all(|each| each.accepts(field(&each.key)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::parse;

    fn node() -> Node {
        parse(json!({"metadata": {"name": "n1", "labels": {"disk": "ssd", "cores": "8"}}}))
    }

    #[test]
    fn terms_are_alternatives_whose_requirements_all_hold() {
        let is = |key, operator, values: &[&str]| json!({"key": key, "operator": operator, "values": values});
        for (terms, matches) in [
            (json!([{"matchExpressions": [is("disk", "In", &["ssd"]), is("cores", "Gt", &["4"])]}]), true),
            (json!([{"matchExpressions": [is("disk", "Exists", &[]), is("cores", "Lt", &["8"])]}]), false),
            (json!([{}, {"matchExpressions": [is("gpu", "NotIn", &["a"]), is("gpu", "DoesNotExist", &[])]}]), true),
            (json!([{"matchFields": [is("metadata.name", "In", &["n1"])]}]), true),
            (json!([{"matchFields": [is("metadata.name", "NotIn", &["n1"])]}]), false),
            (json!([{}]), false),
        ] {
            assert_eq!(selector_matches(&parse(json!({"nodeSelectorTerms": terms})), &node()), matches, "{terms}");
        }
    }

    #[test]
    fn only_one_kind_of_requirement_lasts_through_execution() {
        let nowhere = |kind: &str| json!({"affinity": {"nodeAffinity": {kind: {"nodeSelectorTerms": [{}]}}}});
        for (pod, scheduled, stays) in [
            (json!({"nodeSelector": {"disk": "ssd"}}), true, true),
            (json!({"nodeSelector": {"disk": "hdd"}}), false, true),
            (nowhere("requiredDuringSchedulingIgnoredDuringExecution"), false, true),
            (nowhere("requiredDuringSchedulingRequiredDuringExecution"), false, false),
        ] {
            let pod = parse(pod);
            assert_eq!((matches_node(&pod, &node()), matches_during_execution(&pod, &node())), (scheduled, stays));
        }
    }
}
