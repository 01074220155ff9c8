//! Server state that is kept in the store but is not an API object, such as the clock's offset. Backups include it.

use anyhow::{Context, ensure};
use coracle_api::ObjectKey;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::storage::{Reader, Storage};

/// The collection of state records. No resource can have this name.
pub(crate) const COLLECTION: &str = "_state";

/// A record's contents. They are stored as a JSON object with one more field, `format`.
pub trait State: Serialize + DeserializeOwned {
    /// The key of the record.
    const NAME: &str;
    /// The format that this version writes. Reading a record with a higher format fails.
    const FORMAT: u32;
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    contents: T,
}

/// Reads the record of type `T`, if it has ever been written.
pub fn read<T: State>(reader: &Reader) -> anyhow::Result<Option<T>> {
    let parse = |body: &[u8]| {
        let Versioned { format, contents } = serde_json::from_slice::<Versioned<serde_json::Value>>(body)?;
        ensure!(format <= T::FORMAT, "it has format {format}, which needs a newer Coracle");
        Ok(serde_json::from_value(contents)?)
    };
    let record = reader.get(COLLECTION, &ObjectKey::cluster(T::NAME));
    record
        .map(|record| parse(&record.body.bytes()))
        .transpose()
        .with_context(|| format!("cannot read the stored {}", T::NAME))
}

/// Stores the value that `contents` returns. It is called again after a conflict.
pub async fn write<T: State>(storage: &Storage, contents: impl Fn() -> T + Sync) -> anyhow::Result<()> {
    let body = || Ok(serde_json::to_vec(&Versioned { format: T::FORMAT, contents: contents() })?.into());
    let stored = storage.set_record(COLLECTION, &ObjectKey::cluster(T::NAME), &body).await;
    stored.with_context(|| format!("cannot store the {}", T::NAME))
}
