//! A pod's priority comes from its PriorityClass, at most one class is the default, and the system's stay.

use std::sync::LazyLock;

use coracle_api::{ObjectKey, Result};
use coracle_json::{Value, json};

use crate::admission::plugin::Plugin;
use crate::admission::{ClusterView, Review};
use crate::object::Metadata;
use crate::resources::{PODS, PRIORITY_CLASSES};
use crate::storage::Derived;

const CLASSES: &str = "priorityclasses.scheduling.k8s.io";
/// A field of the pod's spec, and the field of the class that it comes from.
const DERIVED: [(&str, &str); 2] = [("priority", "value"), ("preemptionPolicy", "preemptionPolicy")];

static NO_CLASS: LazyLock<Value> = LazyLock::new(|| json!({"value": 0, "preemptionPolicy": "PreemptLowerPriority"}));

#[derive(Default)]
pub(super) struct Priority {
    default_class: Derived<Result<Option<Value>>>,
}

impl Plugin for Priority {
    fn mutate(&self, cluster: &ClusterView, review: &Review, pod: &mut Value) -> Result<()> {
        if !review.is_of(&PODS) {
            return Ok(());
        }
        if let Some(old) = review.old {
            for (field, _) in DERIVED {
                if pod["spec"][field].is_null() && !old["spec"][field].is_null() {
                    pod["spec"][field] = old["spec"][field].clone();
                }
            }
            return Ok(());
        }
        let class = match pod["spec"]["priorityClassName"].as_str() {
            Some(name) => {
                let missing = || review.forbid(pod, format_args!("no PriorityClass with name {name} was found"));
                cluster.reader.get_value(CLASSES, &ObjectKey::cluster(name))?.ok_or_else(missing)?
            }
            None => self.default_class(cluster)?.unwrap_or_else(|| NO_CLASS.clone()),
        };
        if !class.name().is_empty() {
            pod["spec"]["priorityClassName"] = class.name().into();
        }
        for (field, source) in DERIVED {
            let (given, derived) = (&pod["spec"][field], &class[source]);
            if !given.is_null() && given != derived {
                return Err(review.forbid(
                    pod,
                    format_args!("spec.{field} is {given}, but the pod's priority class gives {derived}"),
                ));
            }
            pod["spec"][field] = derived.clone();
        }
        Ok(())
    }

    fn validate(&self, cluster: &ClusterView, review: &Review, object: Option<&Value>) -> Result<()> {
        if let Some(class) = review.deleted(&PRIORITY_CLASSES).filter(|class| class.name().starts_with("system-")) {
            return Err(review.forbid(class, "a system priority class may not be deleted"));
        }
        let Some(class) = object.filter(|class| review.is_of(&PRIORITY_CLASSES) && class["globalDefault"] == true)
        else {
            return Ok(());
        };
        match self.default_class(cluster)?.filter(|default| review.old.is_none() || default.name() != class.name()) {
            Some(default) => {
                Err(review.forbid(class, format_args!("PriorityClass {} is already marked as default", default.name())))
            }
            None => Ok(()),
        }
    }
}

impl Priority {
    fn default_class(&self, cluster: &ClusterView) -> Result<Option<Value>> {
        let find = || {
            let defaults =
                cluster.reader.all_values(CLASSES, None)?.into_iter().filter(|class| class["globalDefault"] == true);
            Ok(defaults.min_by_key(|class| class["value"].as_i64()))
        };
        Result::clone(&self.default_class.get(&cluster.reader, &[CLASSES], find))
    }
}
