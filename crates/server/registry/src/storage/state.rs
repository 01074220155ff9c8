//! Records that are stored with the objects and are no objects, such as the clock's offset. Backups include them.

use anyhow::{Context, ensure};
use coracle_api::ObjectKey;
use coracle_store::{Change, CommitError, Content, Store, Write};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// No resource has this name.
const COLLECTION: &str = "_state";

/// A record's contents. They are stored as a JSON object with one more field, `format`.
pub trait State: Serialize + DeserializeOwned {
    const NAME: &str;
    const FORMAT: u32;
}

#[derive(Serialize, Deserialize)]
struct Stamped<T> {
    format: u32,
    #[serde(flatten)]
    contents: T,
}

pub(crate) fn read<T: State>(store: &Store) -> anyhow::Result<Option<T>> {
    let parse = |body: &[u8]| {
        let Stamped { format, contents } = serde_json::from_slice::<Stamped<serde_json::Value>>(body)?;
        ensure!(format <= T::FORMAT, "it has format {format}, which needs a newer Coracle");
        Ok(serde_json::from_value(contents)?)
    };
    let record = store.get(COLLECTION, &ObjectKey::cluster(T::NAME));
    record.map(|record| parse(&record.body)).transpose().with_context(|| format!("cannot read the stored {}", T::NAME))
}

/// Stores what `contents` gives. It is asked again if another write gets there first.
pub(crate) async fn write<T: State>(store: &Store, contents: impl Fn() -> T) -> anyhow::Result<()> {
    loop {
        let key = ObjectKey::cluster(T::NAME);
        let expect = store.get(COLLECTION, &key).map(|record| record.revision);
        let body = serde_json::to_vec(&Stamped { format: T::FORMAT, contents: contents() })?.into();
        let change = Change::Put(Content { body, ..Content::default() });
        match store.commit(Write { collection: COLLECTION.into(), key, expect, change }).await {
            Err(CommitError::AlreadyExists | CommitError::Conflict) => {}
            outcome => return outcome.map(drop).with_context(|| format!("cannot store the {}", T::NAME)),
        }
    }
}
