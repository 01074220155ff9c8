//! Selects the records that a list or a watch returns.

use std::sync::Arc;

use coracle_api::selector::{FieldSelector, LabelSelector, Operator};

use crate::record::{NODE_NAME_FIELD, Record};

const NAME_FIELD: &str = "metadata.name";
const NAMESPACE_FIELD: &str = "metadata.namespace";

type Predicate = dyn Fn(&Record) -> bool + Send + Sync;

/// The conditions that a record must all meet. The default filter matches every record.
#[derive(Clone, Default)]
pub struct Filter {
    /// The namespace of the request, or `None` for all namespaces.
    pub namespace: Option<String>,
    /// The label selector.
    pub labels: LabelSelector,
    /// The field selector.
    pub fields: FieldSelector,
    /// One more condition. It runs while the store is locked, so it must be quick, and calling the store from it
    /// would deadlock.
    pub extra: Option<Arc<Predicate>>,
}

impl Filter {
    /// Returns whether the record meets every condition.
    pub fn matches(&self, record: &Record) -> bool {
        let value_of = |field: &str| match field {
            NAME_FIELD => record.key.name.as_str(),
            NAMESPACE_FIELD => record.key.namespace.as_str(),
            other => record.summary.field(other),
        };
        self.namespace.as_ref().is_none_or(|namespace| *namespace == record.key.namespace)
            && self.fields.matches(value_of)
            && self.labels.matches(&record.summary.labels)
            && self.extra.as_ref().is_none_or(|extra| extra(record))
    }

    /// Returns whether the filter has any condition besides the namespace.
    pub(crate) fn has_selector(&self) -> bool {
        !self.labels.is_empty() || !self.fields.0.is_empty() || self.extra.is_some()
    }

    /// Returns the name that every matching record has, if the filter requires one.
    pub(crate) fn required_name(&self) -> Option<&str> {
        self.fields.requires_exact_match(NAME_FIELD)
    }

    /// Returns the namespace that every matching record is in, if the filter requires one.
    pub(crate) fn required_namespace(&self) -> Option<&str> {
        self.namespace.as_deref().or_else(|| self.fields.requires_exact_match(NAMESPACE_FIELD))
    }

    /// Returns labels that every matching record has.
    pub(crate) fn required_labels(&self) -> impl Iterator<Item = (&str, &str)> {
        let exact =
            self.labels.match_expressions.iter().filter(|it| it.operator == Operator::In && it.values.len() == 1);
        let labels = self.labels.match_labels.iter().chain(exact.map(|each| (&each.key, &each.values[0])));
        labels.map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// Returns the node that every matching record is bound to, if the filter requires one.
    pub(crate) fn required_node_name(&self) -> Option<&str> {
        self.fields.requires_exact_match(NODE_NAME_FIELD).filter(|node| !node.is_empty())
    }
}
