//! Which records a list or a watch is about.

use std::sync::Arc;

use coracle_api::selector::{FieldSelector, LabelSelector};

use crate::record::{NODE_NAME, Record};

const NAME: &str = "metadata.name";
const NAMESPACE: &str = "metadata.namespace";

type Predicate = dyn Fn(&Record) -> bool + Send + Sync;

#[derive(Clone, Default)]
pub struct Filter {
    pub namespace: Option<String>,
    pub labels: LabelSelector,
    pub fields: FieldSelector,
    /// Runs while the store is locked: it must be quick, and must not call the store.
    pub extra: Option<Arc<Predicate>>,
}

impl Filter {
    pub fn matches(&self, record: &Record) -> bool {
        let value_of = |field: &str| match field {
            NAME => record.key.name.as_str(),
            NAMESPACE => record.key.namespace.as_str(),
            other => record.summary.field(other),
        };
        self.namespace.as_ref().is_none_or(|namespace| *namespace == record.key.namespace)
            && self.fields.matches(value_of)
            && self.labels.matches(&record.summary.labels)
            && self.extra.as_ref().is_none_or(|extra| extra(record))
    }

    pub(crate) fn has_selector(&self) -> bool {
        !self.labels.is_empty() || !self.fields.0.is_empty() || self.extra.is_some()
    }

    pub(crate) fn pinned_name(&self) -> Option<&str> {
        self.fields.requires_exact_match(NAME)
    }

    pub(crate) fn pinned_namespace(&self) -> Option<&str> {
        self.namespace.as_deref().or_else(|| self.fields.requires_exact_match(NAMESPACE))
    }

    pub(crate) fn pinned_node(&self) -> Option<&str> {
        self.fields.requires_exact_match(NODE_NAME).filter(|node| !node.is_empty())
    }
}
