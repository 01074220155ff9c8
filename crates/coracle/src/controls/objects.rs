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
    /// with its objects in `items`. The namespace is `default` unless one is named.
    pub async fn get(&self, reference: &str) -> Result<Value> {
        let client = self.client();
        let reference = Reference::resolve(&client, reference).await?;
        match reference.key() {
            Some(key) => Ok(client.get(&reference.resource, &key).await?.value()?),
            None => Ok(reference::list_of(reference.read(&client).await?)),
        }
    }

    /// Deletes what [`get`](Self::get) would read, without waiting for finalizers or grace periods.
    pub async fn delete(&self, reference: &str) -> Result<()> {
        let client = self.client();
        let found = Reference::resolve(&client, reference).await?;
        let objects = client.list(&found.resource, found.selection.clone()).await?;
        if objects.is_empty() && found.key().is_some() {
            return Err(Error::new(format_args!("{reference} does not exist")));
        }
        for object in objects {
            client.delete(&found.resource, &object.key, Default::default()).await?;
        }
        Ok(())
    }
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
