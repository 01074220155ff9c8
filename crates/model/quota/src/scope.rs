//! Quota scopes, which restrict the objects that a quota counts.

use coracle_api::selector::{Operator, Requirement};
use coracle_objects::pod::PodSpec;
use serde::Deserialize;

use crate::CountedObject;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Scope {
    scope_name: String,
    operator: Operator,
    values: Vec<String>,
}

impl Scope {
    /// Builds the scope for an entry of `spec.scopes`.
    pub(crate) fn named(name: &str) -> Self {
        Self { scope_name: name.to_owned(), operator: Operator::Exists, values: Vec::new() }
    }

    pub(crate) fn matches(&self, object: &CountedObject) -> bool {
        match (self.scope_name.as_str(), object) {
            ("Terminating", CountedObject::Pod(pod)) => pod.spec.active_deadline_seconds.is_some(),
            ("NotTerminating", CountedObject::Pod(pod)) => pod.spec.active_deadline_seconds.is_none(),
            ("BestEffort", CountedObject::Pod(pod)) => pod.status.qos_class == "BestEffort",
            ("NotBestEffort", CountedObject::Pod(pod)) => pod.status.qos_class != "BestEffort",
            ("PriorityClass", CountedObject::Pod(pod)) => self.accepts(&pod.spec.priority_class_name),
            ("CrossNamespacePodAffinity", CountedObject::Pod(pod)) => uses_cross_namespace_affinity(&pod.spec),
            ("VolumeAttributesClass", CountedObject::Claim(claim)) => {
                self.accepts(&claim.spec.volume_attributes_class_name)
            }
            _ => false,
        }
    }

    fn accepts(&self, class: &str) -> bool {
        let requirement =
            Requirement { key: String::new(), operator: self.operator.clone(), values: self.values.clone() };
        requirement.accepts(Some(class).filter(|class| !class.is_empty()))
    }
}

fn uses_cross_namespace_affinity(pod: &PodSpec) -> bool {
    let sides = pod.affinity.iter().flat_map(|affinity| [&affinity.pod_affinity, &affinity.pod_anti_affinity]);
    sides
        .flat_map(|side| side.required.iter().chain(side.preferred.iter().map(|term| &term.pod_affinity_term)))
        .any(|term| !term.namespaces.is_empty() || term.namespace_selector.is_some())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_scope_holds_for_the_pods_that_it_describes() {
        let term =
            json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{"namespaces": ["b"]}]}});
        for (name, operator, inside, outside) in [
            ("Terminating", "Exists", json!({"spec": {"activeDeadlineSeconds": 5}}), json!({})),
            ("NotTerminating", "Exists", json!({}), json!({"spec": {"activeDeadlineSeconds": 5}})),
            ("BestEffort", "Exists", json!({"status": {"qosClass": "BestEffort"}}), json!({})),
            ("PriorityClass", "Exists", json!({"spec": {"priorityClassName": "low"}}), json!({})),
            (
                "PriorityClass",
                "In",
                json!({"spec": {"priorityClassName": "high"}}),
                json!({"spec": {"priorityClassName": "low"}}),
            ),
            ("PriorityClass", "NotIn", json!({}), json!({"spec": {"priorityClassName": "high"}})),
            ("CrossNamespacePodAffinity", "Exists", json!({"spec": {"affinity": term}}), json!({})),
        ] {
            let scope =
                Scope::deserialize(json!({"scopeName": name, "operator": operator, "values": ["high"]})).unwrap();
            let holds = [inside, outside].map(|pod| scope.matches(&CountedObject::read("pods", &pod).unwrap()));
            assert_eq!(holds, [true, false], "{name} {operator}");
            assert!(!scope.matches(&CountedObject::Other("secrets".to_owned())));
        }
    }
}
