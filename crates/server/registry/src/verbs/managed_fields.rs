//! Moves an object between the versions of its kind, for field ownership and for admission.

use coracle_api::Result;
use coracle_json::Value;
use coracle_kinds::Kind;
use coracle_merge::{Converted, Converter};
use futures::future::BoxFuture;

use super::{Registry, Request};
use crate::catalog::{Served, builtin_in_version};
use crate::custom;

/// The versions of the kind that a request is about.
pub(super) struct Versions<'a> {
    pub(super) registry: &'a Registry,
    pub(super) request: &'a Request,
}

impl Converter for Versions<'_> {
    fn convert<'a>(
        &'a self,
        mut object: Value,
        from: &'a str,
        to: &'a str,
    ) -> BoxFuture<'a, Result<Option<Converted<'a>>>> {
        Box::pin(async move {
            let Self { registry, request } = *self;
            if !request.carries_object() {
                return Ok(None);
            }
            // The object from which a create starts has no type.
            object["apiVersion"] = from.into();
            object["kind"] = (&*request.kind().name).into();
            let Some(kind) = registry.convert_in_place(&request.served, &mut object, to).await? else {
                return Ok(None);
            };
            // Kubernetes knows what a custom kind resets only in the version of the request.
            let knows_reset_fields = !kind.custom || kind.resource == *request.resource();
            let reset_fields = if knows_reset_fields { kind.strategy.reset_fields(request.part()) } else { &[] };
            Ok(Some(Converted { object, api_version: to, schema: &kind.schema, reset_fields }))
        })
    }
}

impl Registry {
    /// An object of one resource, in the version of another that shows the same collection.
    pub(crate) async fn convert(&self, object: &Value, to: &Served) -> Result<Value> {
        let mut converted = object.clone();
        self.convert_in_place(to, &mut converted, &to.api_version).await?;
        Ok(converted)
    }

    /// `served` is any version of the object's kind. Gives `None` if a built-in kind has no such version.
    async fn convert_in_place<'a>(
        &self,
        served: &'a Served,
        object: &mut Value,
        api_version: &str,
    ) -> Result<Option<&'a Kind>> {
        if let Some(definition) = &served.definition {
            return custom::convert_unpruned(self, definition, object, api_version).await.map(Some);
        }
        let from = builtin_in_version(&served.collection, object["apiVersion"].as_str().unwrap_or_default());
        let Some((from, to)) = from.zip(builtin_in_version(&served.collection, api_version)) else { return Ok(None) };
        from.strategy.to_stored(object);
        to.strategy.to_served(object);
        object["apiVersion"] = api_version.into();
        Ok(Some(to))
    }
}
