//! Applying objects, reading them and waiting for them.

mod apply;
mod diagnosis;
mod manifest;
mod reference;
mod wait;

use serde_json::Value;

use self::reference::Reference;
pub use self::wait::Wait;
use crate::{Controls, Error, Result};

impl Controls {
    /// Reads what `reference` names, which is written as after `kubectl get`.
    ///
    /// `deployment/web` and `deploy/web -n shop` give one object. `pods`, `pods -A` and `pods -l app=web` give a list,
    /// with its objects in `items`. The namespace is `default` unless one is named. A list in a namespace that has never
    /// existed is an error.
    pub async fn get(&self, reference: &str) -> Result<Value> {
        let client = self.client();
        let reference = Reference::resolve(&client, reference).await?;
        if let Some(key) = reference.key() {
            return Ok(client.get(&reference.resource, &key).await?.value()?);
        }
        let objects = reference.read(&client).await?;
        if objects.is_empty() && reference.names_unknown_namespace(self).await? {
            return Err(Error::new(format_args!("there is no namespace {:?}", reference.selection.namespace)));
        }
        Ok(reference::list_of(objects))
    }

    /// Deletes what [`get`](Self::get) would read, without waiting for finalizers or grace periods.
    ///
    /// A selector that has never matched is an error.
    pub async fn delete(&self, reference: &str) -> Result<()> {
        let client = self.client();
        let found = Reference::resolve(&client, reference).await?;
        let objects = client.list(&found.resource, found.selection.clone()).await?;
        if objects.is_empty() && found.key().is_some() {
            return Err(Error::new(format_args!("{reference} does not exist")));
        }
        if objects.is_empty() && found.may_be_mistyped(self).await? {
            return Err(never_matched(reference));
        }
        for object in objects {
            client.delete(&found.resource, &object.key, Default::default()).await?;
        }
        Ok(())
    }
}

fn never_matched(reference: &str) -> Error {
    Error::new(format_args!("nothing has ever matched {reference}: check its name, its labels and its namespace"))
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Empty if there is no string at `pointer`.
fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    items(&object["status"]["conditions"]).iter().find(|each| each["type"] == kind).unwrap_or(&Value::Null)
}
