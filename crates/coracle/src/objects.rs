//! Applies, reads, deletes and waits for objects of any kind, as plain JSON.

mod apply;
mod client_side_apply;
mod diagnosis;
mod fields;
mod kustomize;
pub mod manifest;
mod reference;
mod wait;
mod writer;

use serde_json::Value;

pub(crate) use self::apply::{apply_all, apply_paths, apply_text};
use self::reference::{Reference, list_of, never_matched};
pub(crate) use self::wait::DEFAULT_TIMEOUT;
pub use self::wait::Wait;
use crate::connection::Connection;
use crate::error::{Error, Result};

pub(crate) async fn get(connection: &Connection, reference: &str) -> Result<Value> {
    let client = connection.client();
    let reference = Reference::resolve(connection, reference).await?;
    if let Some(key) = reference.key() {
        return Ok(client.get(&reference.resource, &key).await?.value()?);
    }
    let objects = reference.read(&client).await?;
    if objects.is_empty() && reference.names_unknown_namespace(connection).await? {
        return Err(Error::new(format_args!("there is no namespace {:?}", reference.selection.namespace)));
    }
    Ok(list_of(objects))
}

pub(crate) async fn delete(connection: &Connection, reference: &str) -> Result<()> {
    let client = connection.client();
    let resolved = Reference::resolve(connection, reference).await?;
    let objects = client.list(&resolved.resource, resolved.selection.clone()).await?;
    if objects.is_empty() && resolved.key().is_some() {
        return Err(Error::new(format_args!("{reference} does not exist")));
    }
    if objects.is_empty() && resolved.may_be_mistyped(connection).await? {
        return Err(never_matched(reference));
    }
    for object in objects {
        client.delete(&resolved.resource, &object.key, Default::default()).await?;
    }
    Ok(())
}
