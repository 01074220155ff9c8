//! An informer's objects, its indexes, and the handlers that are told of changes.

use std::collections::btree_map::Entry::Occupied;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use coracle_api::ObjectKey;
use foldhash::{HashMap, HashSet};
use parking_lot::{Mutex, RwLock};

use super::interner::Interner;
use super::object::{CachedObject, Decoder, SharedObject};
use super::progress::Progress;
use crate::client::RawObject;

/// Is called with an object's state before and after each change. `None` means that the object does not exist.
pub(super) type Handler = Box<dyn Fn(Option<&SharedObject>, Option<&SharedObject>) + Send>;
pub(super) type HandlerId = u64;
/// Returns the values under which an index lists an object.
type IndexFn = Box<dyn Fn(&dyn CachedObject) -> Vec<String> + Send + Sync>;
/// A key with its new object, or with `None` to remove it.
type Update = (ObjectKey, Option<SharedObject>);

/// Whether a new handler is called for the objects that are already cached.
#[derive(PartialEq)]
pub(super) enum Replay {
    Yes,
    No,
}

/// Which of the cached objects to visit.
pub(super) enum Query<'a> {
    All,
    Namespace(&'a str),
    Indexed { index: &'static str, value: &'a str },
}

pub(super) struct Cache {
    store: RwLock<Store>,
    /// This lock is held across a change and its handlers, so that a new handler sees each change exactly once.
    handlers: Mutex<Handlers>,
    progress: Progress,
    /// The objects of a list that is still arriving. They are parsed as they come, since their JSON is too large to
    /// keep.
    pending_list: Mutex<Vec<Update>>,
    decoder: Decoder,
    interner: Option<Arc<Interner>>,
}

#[derive(Default)]
struct Handlers {
    next_id: HandlerId,
    by_id: BTreeMap<HandlerId, Handler>,
}

#[derive(Default)]
struct Store {
    /// The indexes share the keys, because a pod is in several of them.
    objects: BTreeMap<Arc<ObjectKey>, SharedObject>,
    indexes: HashMap<&'static str, Index>,
}

struct Index {
    index_values: IndexFn,
    keys_by_value: HashMap<String, BTreeSet<Arc<ObjectKey>>>,
}

impl Index {
    fn update(&mut self, key: &Arc<ObjectKey>, before: Option<&dyn CachedObject>, after: Option<&dyn CachedObject>) {
        let [before, after] = [before, after].map(|object| object.map(&self.index_values).unwrap_or_default());
        if before == after {
            return;
        }
        for value in before {
            if self.keys_by_value.get_mut(&value).is_some_and(|keys| keys.remove(key) && keys.is_empty()) {
                self.keys_by_value.remove(&value);
            }
        }
        for value in after {
            self.keys_by_value.entry(value).or_default().insert(key.clone());
        }
    }
}

impl Store {
    fn indexed_keys(&self, index: &str, value: &str) -> Option<&BTreeSet<Arc<ObjectKey>>> {
        self.indexes.get(index)?.keys_by_value.get(value)
    }

    /// Stores or removes one object, updates the indexes, and returns the object that was there.
    fn set(&mut self, key: ObjectKey, after: Option<&SharedObject>) -> Option<SharedObject> {
        let entry = self.objects.entry(Arc::new(key));
        let before = if let Occupied(occupied) = &entry { Some(occupied.get().clone()) } else { None };
        for index in self.indexes.values_mut() {
            index.update(entry.key(), before.as_deref(), after.map(|object| &**object));
        }
        match (entry, after) {
            (entry, Some(object)) => _ = entry.insert_entry(object.clone()),
            (Occupied(occupied), None) => _ = occupied.remove(),
            (_, None) => {}
        }
        before
    }
}

impl Cache {
    pub(super) fn new(decoder: Decoder, interner: Option<Arc<Interner>>) -> Self {
        Self {
            store: RwLock::default(),
            handlers: Mutex::default(),
            progress: Progress::default(),
            pending_list: Mutex::default(),
            decoder,
            interner,
        }
    }

    pub(super) fn progress(&self) -> &Progress {
        &self.progress
    }

    pub(super) fn get(&self, key: &ObjectKey) -> Option<SharedObject> {
        self.store.read().objects.get(key).cloned()
    }

    /// Visits the matching objects in key order. The cache is locked meanwhile, so `visit` must not use it.
    pub(super) fn for_each(&self, query: Query<'_>, visit: &mut dyn FnMut(SharedObject)) {
        let store = self.store.read();
        match query {
            Query::All => store.objects.values().cloned().for_each(visit),
            Query::Namespace(namespace) => store
                .objects
                .range(ObjectKey::new(namespace, "")..)
                .take_while(|(key, _)| key.namespace == namespace)
                .for_each(|(_, object)| visit(object.clone())),
            Query::Indexed { index, value } => {
                let keys = store.indexed_keys(index, value).into_iter().flatten();
                keys.filter_map(|key| store.objects.get(key).cloned()).for_each(visit);
            }
        }
    }

    /// Returns the first object that an index lists under `value`, or the first after the one with the key `after`.
    pub(super) fn next_indexed(&self, index: &str, value: &str, after: Option<&ObjectKey>) -> Option<SharedObject> {
        let store = self.store.read();
        let start = after.map_or(Bound::Unbounded, Bound::Excluded);
        let key = store.indexed_keys(index, value)?.range::<ObjectKey, _>((start, Bound::Unbounded)).next()?;
        store.objects.get(key).cloned()
    }

    /// Adds an index over the present and future objects, unless there is one of this name.
    pub(super) fn add_index(&self, name: &'static str, index_values: IndexFn) {
        let Store { objects, indexes } = &mut *self.store.write();
        indexes.entry(name).or_insert_with(|| {
            let mut index = Index { index_values, keys_by_value: HashMap::default() };
            objects.iter().for_each(|(key, object)| index.update(key, None, Some(&**object)));
            index
        });
    }

    pub(super) fn count_indexed(&self, index: &str, value: &str) -> usize {
        self.store.read().indexed_keys(index, value).map_or(0, BTreeSet::len)
    }

    pub(super) fn is_index_empty(&self, index: &str) -> bool {
        self.store.read().indexes.get(index).is_none_or(|index| index.keys_by_value.is_empty())
    }

    pub(super) fn add_handler(&self, handler: Handler, replay: Replay) -> HandlerId {
        let mut handlers = self.handlers.lock();
        if replay == Replay::Yes {
            let cached: Vec<SharedObject> = self.store.read().objects.values().cloned().collect();
            cached.iter().for_each(|object| handler(None, Some(object)));
        }
        let id = handlers.next_id;
        handlers.next_id += 1;
        handlers.by_id.insert(id, handler);
        id
    }

    pub(super) fn remove_handler(&self, id: HandlerId) {
        // The handler is dropped after the lock is released, because it may own other subscriptions.
        let _handler = self.handlers.lock().by_id.remove(&id);
    }

    /// Adds or replaces one object.
    pub(super) fn put(&self, object: RawObject) {
        self.apply(vec![self.decode(object)]);
    }

    pub(super) fn remove(&self, key: ObjectKey) {
        self.apply(vec![(key, None)]);
    }

    /// Begins a list, and discards any earlier list that was never finished.
    pub(super) fn start_list(&self) {
        *self.pending_list.lock() = Vec::new();
    }

    /// Parses a part of the list, but for the objects that are cached at the same version. Several threads may call
    /// this at once.
    pub(super) fn extend_list(&self, objects: Vec<RawObject>) {
        let reuse_or_decode = |object: RawObject| {
            let is_same_version = |cached: &SharedObject| {
                cached.metadata().resource_version == object.revision && cached.metadata().uid == object.uid
            };
            match self.get(&object.key).filter(is_same_version) {
                Some(cached) => (object.key, Some(cached)),
                None => self.decode(object),
            }
        };
        let mut updates = objects.into_iter().map(reuse_or_decode).collect();
        self.pending_list.lock().append(&mut updates);
    }

    /// Replaces the cached objects with the listed ones. Handlers are told only of the differences.
    pub(super) fn finish_list(&self) {
        let listed = std::mem::take(&mut *self.pending_list.lock());
        let store = self.store.read();
        if store.objects.is_empty() {
            drop(store);
            return self.apply(listed);
        }
        let listed_keys: HashSet<&ObjectKey> = listed.iter().map(|(key, _)| key).collect();
        let mut updates: Vec<Update> = store
            .objects
            .keys()
            .map(|key| &**key)
            .filter(|key| !listed_keys.contains(key))
            .map(|key| (key.clone(), None))
            .collect();
        let is_changed = |(key, after): &Update| match (store.objects.get(key), after) {
            (Some(before), Some(after)) => !Arc::ptr_eq(before, after),
            (before, after) => before.is_some() != after.is_some(),
        };
        updates.extend(listed.into_iter().filter(is_changed));
        drop(store);
        self.apply(updates);
    }

    /// Applies all the updates at once, so that no reader sees half of a relist, and then calls the handlers.
    fn apply(&self, updates: Vec<Update>) {
        let handlers = self.handlers.lock();
        let mut store = self.store.write();
        let changes: Vec<_> = updates.into_iter().map(|(key, after)| (store.set(key, after.as_ref()), after)).collect();
        drop(store);
        let notify = |before, after| handlers.by_id.values().for_each(|handler| handler(before, after));
        for change in &changes {
            match change {
                (None, None) => {}
                (Some(before), Some(after)) if before.metadata().uid != after.metadata().uid => {
                    notify(Some(before), None);
                    notify(None, Some(after));
                }
                (before, after) => notify(before.as_ref(), after.as_ref()),
            }
        }
    }

    /// An object that cannot be parsed is treated as absent, so that it cannot stop the watch of all the others.
    fn decode(&self, object: RawObject) -> Update {
        let decoded = match &self.interner {
            Some(interner) => interner.get_or_decode(&object, self.decoder),
            None => (self.decoder)(&object),
        };
        (object.key, decoded.inspect_err(|error| tracing::error!(error = error.to_string(), "ignoring an object")).ok())
    }
}

#[cfg(test)]
mod tests {
    use coracle_api::Revision;
    use coracle_objects::PartialObjectMetadata;
    use serde_json::json;

    use super::*;
    use crate::informer::object::decode;

    fn object(name: &str, uid: &str, revision: u64) -> RawObject {
        let json = json!({"metadata": {"name": name, "uid": uid, "resourceVersion": revision.to_string()}}).to_string();
        RawObject { key: ObjectKey::cluster(name), uid: uid.to_owned(), revision: Revision(revision), json }
    }

    #[test]
    fn a_relist_reports_exactly_what_was_missed() {
        let cache = Cache::new(decode::<PartialObjectMetadata>, None);
        let relist = |objects: Vec<RawObject>| {
            cache.extend_list(vec![object("of an unfinished list", "b", 1)]);
            cache.start_list();
            cache.extend_list(objects);
            cache.finish_list();
        };
        cache.add_index("uid", Box::new(|object| vec![object.metadata().uid.clone()]));
        relist(vec![
            object("changed", "c", 1),
            object("gone", "g", 2),
            object("recreated", "r1", 3),
            object("same", "s", 4),
        ]);

        let (sender, changes) = std::sync::mpsc::channel();
        let uid = |object: Option<&SharedObject>| object.map_or("-".to_owned(), |object| object.metadata().uid.clone());
        let handler = move |before: Option<&_>, after: Option<&_>| {
            sender.send(format!("{}>{}", uid(before), uid(after))).unwrap();
        };
        cache.remove_handler(cache.add_handler(Box::new(handler.clone()), Replay::Yes));
        cache.add_handler(Box::new(handler), Replay::No);
        assert_eq!(changes.try_iter().collect::<Vec<_>>(), ["->c", "->g", "->r1", "->s"]);

        relist(vec![object("changed", "c", 5), object("recreated", "r2", 6), object("same", "s", 4)]);
        assert_eq!(changes.try_iter().collect::<Vec<_>>(), ["g>-", "c>c", "r1>-", "->r2"]);
        assert_eq!(["g", "r1", "r2", "s"].map(|uid| cache.count_indexed("uid", uid)), [0, 0, 1, 1]);
    }
}
