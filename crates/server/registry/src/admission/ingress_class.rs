//! The DefaultIngressClass plugin. A new Ingress without a class gets the newest IngressClass that is marked as
//! default.

use std::cmp::Reverse;

use coracle_api::{ResourceId, Result};
use coracle_json::Value;
use coracle_kinds::ValueExt;

use crate::admission::plugin::Plugin;
use crate::admission::{Attributes, ClusterView};
use crate::object::Metadata;

const INGRESSES: ResourceId = ResourceId::of("networking.k8s.io", "v1", "ingresses");

pub(super) struct DefaultIngressClass;

impl Plugin for DefaultIngressClass {
    fn mutate(&self, cluster: &ClusterView, attributes: &Attributes, ingress: &mut Value) -> Result<()> {
        let has_class = || {
            ingress.has("spec.ingressClassName")
                || ingress.meta("annotations")["kubernetes.io/ingress.class"].is_string()
        };
        if !attributes.is_create_of(&INGRESSES) || has_class() {
            return Ok(());
        }
        let classes = cluster.reader.all_values("ingressclasses.networking.k8s.io", None)?;
        let defaults = classes
            .iter()
            .filter(|class| class.meta("annotations")["ingressclass.kubernetes.io/is-default-class"] == "true");
        if let Some(newest) = defaults.min_by_key(|class| (Reverse(class.meta_text("creationTimestamp")), class.name()))
        {
            ingress.put("spec.ingressClassName", newest.name());
        }
        Ok(())
    }
}
