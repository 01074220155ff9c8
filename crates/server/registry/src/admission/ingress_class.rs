//! The DefaultIngressClass plugin. A new Ingress without a class gets the newest IngressClass that is marked as
//! default.

use std::cmp::Reverse;

use coracle_api::{ResourceId, Result};
use coracle_json::Value;
use coracle_kinds::ValueExt;

use crate::admission::plugin::Plugin;
use crate::admission::{Attributes, ClusterView};
use crate::object::Metadata;
use crate::storage::{IndexCache, Selected, Selection};

const INGRESSES: ResourceId = ResourceId::of("networking.k8s.io", "v1", "ingresses");

pub(super) struct DefaultIngressClass(IndexCache<Selected<DefaultClass>>);

impl Default for DefaultIngressClass {
    fn default() -> Self {
        Self(IndexCache::new("ingressclasses.networking.k8s.io"))
    }
}

/// An IngressClass that is marked as the default.
struct DefaultClass(Value);

impl Selection for DefaultClass {
    fn select(class: Value) -> Option<Self> {
        (class.meta("annotations")["ingressclass.kubernetes.io/is-default-class"] == "true").then_some(Self(class))
    }
}

impl Plugin for DefaultIngressClass {
    fn mutate(&self, cluster: &ClusterView, attributes: &Attributes, ingress: &mut Value) -> Result<()> {
        let has_class = || {
            ingress.has("spec.ingressClassName")
                || ingress.meta("annotations")["kubernetes.io/ingress.class"].is_string()
        };
        if !attributes.is_create_of(&INGRESSES) || has_class() {
            return Ok(());
        }
        let defaults = self.0.read(&cluster.reader)?;
        let defaults = defaults.iter().map(|DefaultClass(class)| class);
        if let Some(newest) = defaults.min_by_key(|class| (Reverse(class.meta_text("creationTimestamp")), class.name()))
        {
            ingress.put("spec.ingressClassName", newest.name());
        }
        Ok(())
    }
}
