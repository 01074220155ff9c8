//! Keeps a collection's objects parsed and indexed, at a cost for each change that does not depend on their number.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use coracle_api::{ObjectKey, Result, Status};
use coracle_json::Value;
use coracle_store::Record;
use parking_lot::{MappedRwLockReadGuard, RwLock, RwLockReadGuard, RwLockWriteGuard};
use serde::de::DeserializeOwned;

use crate::object::Object;
use crate::storage::{Cursor, Reader};

/// Something that is computed from the objects of one collection, one object at a time.
pub(crate) trait Index: Default {
    /// Replaces what the index has of the object with this key. `object` is `None` if it has been deleted.
    fn set(&mut self, key: &ObjectKey, object: Option<Value>);
}

/// An [`Index`] that catches up with its collection whenever it is read.
pub(crate) struct IndexCache<T>(RwLock<(Cursor, T)>);

impl<T: Index> IndexCache<T> {
    pub(crate) fn new(collection: &'static str) -> Self {
        Self(RwLock::new((Cursor::new(collection), T::default())))
    }

    /// Returns the index of the objects that are stored now. A second call while the guard is held can deadlock. It
    /// fails if a stored object is not JSON, and goes on failing until that object has been replaced.
    pub(crate) fn read(&self, reader: &Reader) -> Result<MappedRwLockReadGuard<'_, T>> {
        let mut state = self.0.read();
        if !state.0.is_current(reader) {
            drop(state);
            let mut writable = self.0.write();
            let (cursor, index) = &mut *writable;
            let changes = cursor.advance(reader);
            if changes.is_reset {
                *index = T::default();
            }
            let mut seen = HashSet::new();
            let parse = |record: &Arc<Record>| Object(record.clone()).value();
            for latest in changes.transitions.iter().rev().filter(|each| seen.insert(&each.record.key)) {
                index.set(&latest.record.key, latest.after().map(parse).transpose().inspect_err(|_| cursor.reset())?);
            }
            state = RwLockWriteGuard::downgrade(writable);
        }
        Ok(RwLockReadGuard::map(state, |(_, index)| index))
    }
}

/// The [`Index`] that has each object as a `T`.
pub(crate) struct Parsed<T>(BTreeMap<ObjectKey, Result<T>>);

impl<T> Default for Parsed<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: DeserializeOwned> Index for Parsed<T> {
    fn set(&mut self, key: &ObjectKey, object: Option<Value>) {
        match object {
            Some(object) => self.0.insert(key.clone(), T::deserialize(&object).map_err(Status::internal)),
            None => self.0.remove(key),
        };
    }
}

impl<T> Parsed<T> {
    /// Returns the objects of one namespace in the order of their names. It fails if one of them is not a `T`.
    pub(crate) fn in_namespace(&self, namespace: &str) -> Result<Vec<&T>> {
        if self.0.is_empty() {
            return Ok(Vec::new());
        }
        let own = self.0.range(ObjectKey::new(namespace, "")..).take_while(|(key, _)| key.namespace == namespace);
        own.map(|(_, object)| object.as_ref().map_err(Status::clone)).collect()
    }
}

/// Picks out the few objects of a collection that matter, such as the classes that are marked as the default.
pub(crate) trait Selection: Sized {
    /// Returns what is kept of an object, or `None` if it does not matter.
    fn select(object: Value) -> Option<Self>;
}

/// The [`Index`] that has the objects which a [`Selection`] keeps.
pub(crate) struct Selected<T>(BTreeMap<ObjectKey, T>);

impl<T> Default for Selected<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Selection> Index for Selected<T> {
    fn set(&mut self, key: &ObjectKey, object: Option<Value>) {
        match object.and_then(T::select) {
            Some(kept) => self.0.insert(key.clone(), kept),
            None => self.0.remove(key),
        };
    }
}

impl<T> Selected<T> {
    /// Iterates in the order of the objects' keys.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.values()
    }
}

#[cfg(test)]
mod tests {
    use coracle_json::json;
    use coracle_store::{Change, Store, Write};

    use super::*;

    /// Lists the calls that it gets.
    #[derive(Default)]
    struct Calls(Vec<String>);

    impl Index for Calls {
        fn set(&mut self, key: &ObjectKey, object: Option<Value>) {
            self.0.push(format!("{}={}", key.name, object.unwrap_or_default()["data"]));
        }
    }

    async fn write(store: &Store, name: &str, data: Option<i32>) {
        let key = ObjectKey::cluster(name);
        let object = |data| json!({"kind": "Thing", "apiVersion": "v1", "metadata": {"name": name}, "data": data});
        let change = data.map_or(Change::Delete, |data| Change::Put(crate::object::encode(&object(data))));
        let expect = store.get("things", &key).map(|record| record.revision);
        store.commit(Write { collection: "things".into(), key, expect, change }).await.unwrap();
    }

    #[tokio::test]
    async fn an_index_is_shown_only_the_last_state_of_each_changed_object() {
        let store = Store::memory(Default::default());
        let reader = Reader::new(store.clone());
        let cache = IndexCache::<Calls>::new("things");
        let calls = || cache.read(&reader).unwrap().0.join(" ");
        write(&store, "a", Some(1)).await;
        write(&store, "b", Some(1)).await;
        assert_eq!(calls(), "b=1 a=1");

        write(&store, "a", Some(2)).await;
        write(&store, "a", Some(3)).await;
        assert_eq!(calls(), "b=1 a=1 a=3");
        write(&store, "a", None).await;
        assert_eq!(calls(), "b=1 a=1 a=3 a=null");

        write(&store, "c", Some(1)).await;
        store.compact("things");
        assert_eq!(calls(), "c=1 b=1", "without the history, the index starts afresh");
    }
}
