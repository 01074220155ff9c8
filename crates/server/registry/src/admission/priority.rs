//! The Priority plugin. It sets a pod's priority from its PriorityClass, allows at most one default class, and keeps
//! the system classes from being deleted.

use std::sync::LazyLock;

use coracle_api::{ObjectKey, Result};
use coracle_json::{Value, json};

use crate::admission::plugin::Plugin;
use crate::admission::{Attributes, ClusterView};
use crate::object::Metadata;
use crate::resources::{PODS, PRIORITY_CLASSES};
use crate::storage::{IndexCache, Selected, Selection};

const CLASSES: &str = "priorityclasses.scheduling.k8s.io";
/// Each pair is a field of the pod's spec and the field of the PriorityClass from which it is copied.
const FIELDS_FROM_CLASS: [(&str, &str); 2] = [("priority", "value"), ("preemptionPolicy", "preemptionPolicy")];

static NO_CLASS: LazyLock<Value> = LazyLock::new(|| json!({"value": 0, "preemptionPolicy": "PreemptLowerPriority"}));

/// A PriorityClass with `globalDefault`.
struct DefaultClass(Value);

impl Selection for DefaultClass {
    fn select(class: Value) -> Option<Self> {
        (class["globalDefault"] == true).then_some(Self(class))
    }
}

pub(super) struct Priority {
    defaults: IndexCache<Selected<DefaultClass>>,
}

impl Default for Priority {
    fn default() -> Self {
        Self { defaults: IndexCache::new(CLASSES) }
    }
}

impl Plugin for Priority {
    fn mutate(&self, cluster: &ClusterView, attributes: &Attributes, pod: &mut Value) -> Result<()> {
        if !attributes.is_for_resource(&PODS) {
            return Ok(());
        }
        if let Some(old) = attributes.old {
            for (field, _) in FIELDS_FROM_CLASS {
                if pod["spec"][field].is_null() && !old["spec"][field].is_null() {
                    pod["spec"][field] = old["spec"][field].clone();
                }
            }
            return Ok(());
        }
        let class = match pod["spec"]["priorityClassName"].as_str() {
            Some(name) => {
                let missing = || attributes.forbidden(pod, format_args!("no PriorityClass with name {name} was found"));
                cluster.reader.get_value(CLASSES, &ObjectKey::cluster(name))?.ok_or_else(missing)?
            }
            None => self.default_class(cluster)?.unwrap_or_else(|| NO_CLASS.clone()),
        };
        if !class.name().is_empty() {
            pod["spec"]["priorityClassName"] = class.name().into();
        }
        for (field, source) in FIELDS_FROM_CLASS {
            let given = &pod["spec"][field];
            let derived = &class[source];
            if !given.is_null() && given != derived {
                return Err(attributes.forbidden(
                    pod,
                    format_args!("spec.{field} is {given}, but the pod's priority class gives {derived}"),
                ));
            }
            pod["spec"][field] = derived.clone();
        }
        Ok(())
    }

    fn validate(&self, cluster: &ClusterView, attributes: &Attributes, object: Option<&Value>) -> Result<()> {
        if let Some(class) =
            attributes.deleted_object(&PRIORITY_CLASSES).filter(|class| class.name().starts_with("system-"))
        {
            return Err(attributes.forbidden(class, "a system priority class may not be deleted"));
        }
        let Some(class) =
            object.filter(|class| attributes.is_for_resource(&PRIORITY_CLASSES) && class["globalDefault"] == true)
        else {
            return Ok(());
        };
        match self.default_class(cluster)?.filter(|default| attributes.old.is_none() || default.name() != class.name())
        {
            Some(default) => Err(attributes
                .forbidden(class, format_args!("PriorityClass {} is already marked as default", default.name()))),
            None => Ok(()),
        }
    }
}

impl Priority {
    fn default_class(&self, cluster: &ClusterView) -> Result<Option<Value>> {
        let defaults = self.defaults.read(&cluster.reader)?;
        Ok(defaults.iter().map(|DefaultClass(class)| class).min_by_key(|class| class["value"].as_i64()).cloned())
    }
}
