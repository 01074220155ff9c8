//! Converts objects between the version in which they are stored and the versions in which they are served.

mod custom;

use std::sync::Arc;

use coracle_api::{Clock, Profile, Result};
use coracle_json::Value;
use coracle_kinds::Kind;
use coracle_store::{Fields, Record};

use crate::catalog::{ResourceInfo, builtin_in_version};
use crate::errors::{MAX_BODY_BYTES, too_large};
use crate::object::{self, Object};
use crate::webhook::WebhookClient;

/// Converts between the versions of any kind, calling a conversion webhook where a definition names one.
#[derive(Clone)]
pub(crate) struct Converter {
    webhook_client: Arc<dyn WebhookClient>,
    clock: Clock,
    profile: Profile,
}

impl Converter {
    pub(crate) fn new(webhook_client: Arc<dyn WebhookClient>, clock: Clock, profile: Profile) -> Self {
        Self { webhook_client, clock, profile }
    }

    /// Converts one stored object to the requested version.
    pub(crate) async fn serve(&self, served: &ResourceInfo, record: Arc<Record>) -> Result<Object> {
        let mut objects = [Object(record)];
        if !is_current(served, &objects[0]) {
            // The future is boxed, so that the state of a conversion does not enlarge the future of every request and
            // watch.
            Box::pin(self.serve_all(served, &mut objects)).await?;
        }
        let [object] = objects;
        Ok(object)
    }

    /// Converts stored objects to the requested version. Objects that are already in that version are not parsed.
    pub(crate) async fn serve_all(&self, served: &ResourceInfo, objects: &mut [Object]) -> Result<()> {
        let stale: Vec<&mut Object> = objects.iter_mut().filter(|object| !is_current(served, object)).collect();
        if let Some(definition) = served.definition.as_ref().filter(|_| !stale.is_empty()) {
            let mut values = stale.iter().map(|object| object.value()).collect::<Result<Vec<_>>>()?;
            Box::pin(custom::to_served(self, definition, &served.kind, &mut values)).await?;
            stale.into_iter().zip(values).for_each(|(object, value)| *object = Object::of(&value));
            return Ok(());
        }
        for object in stale {
            let mut value = object.value()?;
            served.kind.strategy.to_served(&mut value);
            value["apiVersion"] = served.api_version.as_str().into();
            *object = Object::of(&value);
        }
        Ok(())
    }

    /// Converts an object to its storage version, and encodes it for the store.
    pub(crate) async fn to_content(&self, served: &ResourceInfo, object: &Value) -> Result<coracle_store::Content> {
        let mut converted = None;
        if let Some(definition) = &served.definition {
            Box::pin(custom::to_stored(self, definition, served, converted.insert(object.clone()))).await?;
        } else if served.kind.stored_as != served.kind.resource {
            let stored = converted.insert(object.clone());
            served.kind.strategy.to_stored(stored);
            stored["apiVersion"] = served.kind.stored_as.api_version().into();
        }
        let stored = converted.as_ref().unwrap_or(object);
        let mut content = object::encode(stored);
        if content.body.len() > MAX_BODY_BYTES {
            return Err(too_large());
        }
        if !served.kind.custom {
            content.summary.fields = Fields::new(&served.stored.strategy.fields(stored));
        }
        Ok(content)
    }

    /// Returns a copy of an object in the version of `to`, which must be a resource of the same collection.
    pub(crate) async fn convert(&self, object: &Value, to: &ResourceInfo) -> Result<Value> {
        let mut converted = object.clone();
        self.convert_in_place(to, &mut converted, &to.api_version).await?;
        Ok(converted)
    }

    /// Converts an object to `api_version`, and returns the kind of that version. `served` may be any version of the
    /// object's kind. Returns `None` if a built-in kind has no such version.
    pub(crate) async fn convert_in_place<'a>(
        &self,
        served: &'a ResourceInfo,
        object: &mut Value,
        api_version: &str,
    ) -> Result<Option<&'a Kind>> {
        if let Some(definition) = &served.definition {
            return custom::convert_unpruned(self, definition, object, api_version).await.map(Some);
        }
        let from =
            builtin_in_version(self.profile, &served.collection, object["apiVersion"].as_str().unwrap_or_default());
        let Some((from, to)) = from.zip(builtin_in_version(self.profile, &served.collection, api_version)) else {
            return Ok(None);
        };
        from.strategy.to_stored(object);
        to.strategy.to_served(object);
        object["apiVersion"] = api_version.into();
        Ok(Some(to))
    }
}

/// Whether the stored bytes can be served as they are.
fn is_current(served: &ResourceInfo, object: &Object) -> bool {
    (served.definition.is_none() || object.revision() > served.current_since) && object.is_in(&served.api_version)
}
