//! An informer's objects, indexes and handlers.

use std::collections::btree_map::Entry::Occupied;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use coracle_api::{ObjectKey, Revision};
use coracle_objects::View;
use foldhash::{HashMap, HashMapExt, HashSet};
use parking_lot::{Mutex, RwLock};

use super::progress::Progress;
use super::reflector::Sink;
use super::twins::Twins;
use crate::Object;

type Handler<T> = Box<dyn Fn(Option<&Arc<T>>, Option<&Arc<T>>) + Send>;
/// An object, or its absence.
type Entry<T> = (ObjectKey, Option<Arc<T>>);

/// Whether a new handler is told of the objects that are there already.
#[derive(PartialEq)]
pub(super) enum Replay {
    Yes,
    No,
}

pub(super) struct Cache<T> {
    pub(super) contents: RwLock<Contents<T>>,
    /// Locked across a change and its handlers, so that a new handler sees each change exactly once.
    handlers: Mutex<Handlers<T>>,
    pub(super) progress: Progress,
    /// A list that is still arriving. It is parsed as it comes, since its JSON is too large to keep.
    listed: Mutex<Vec<Entry<T>>>,
    twins: Option<Arc<Twins<T>>>,
}

struct Handlers<T> {
    next_id: u64,
    by_id: BTreeMap<u64, Handler<T>>,
}

pub(super) struct Contents<T> {
    pub(super) objects: BTreeMap<ObjectKey, Arc<T>>,
    indexes: HashMap<&'static str, Filing<T>>,
}

struct Filing<T> {
    values: fn(&T) -> Vec<String>,
    keys: HashMap<String, BTreeSet<ObjectKey>>,
}

impl<T> Filing<T> {
    fn refile(&mut self, key: &ObjectKey, before: Option<&T>, after: Option<&T>) {
        let [before, after] = [before, after].map(|object| object.map(self.values).unwrap_or_default());
        if before == after {
            return;
        }
        for value in before {
            if self.keys.get_mut(&value).is_some_and(|keys| keys.remove(key) && keys.is_empty()) {
                self.keys.remove(&value);
            }
        }
        for value in after {
            self.keys.entry(value).or_default().insert(key.clone());
        }
    }
}

impl<T> Contents<T> {
    pub(super) fn add_index(&mut self, name: &'static str, values: fn(&T) -> Vec<String>) {
        self.indexes.entry(name).or_insert_with(|| {
            let mut filing = Filing { values, keys: HashMap::new() };
            self.objects.iter().for_each(|(key, object)| filing.refile(key, None, Some(object)));
            filing
        });
    }

    pub(super) fn filed(&self, index: &str, value: &str) -> Option<&BTreeSet<ObjectKey>> {
        self.indexes.get(index)?.keys.get(value)
    }

    pub(super) fn files_nothing(&self, index: &str) -> bool {
        self.indexes.get(index).is_none_or(|filing| filing.keys.is_empty())
    }

    pub(super) fn look_up(&self, index: &str, value: &str) -> Vec<Arc<T>> {
        self.filed(index, value).into_iter().flatten().filter_map(|key| self.objects.get(key).cloned()).collect()
    }

    fn set(&mut self, key: ObjectKey, after: Option<&Arc<T>>) -> Option<Arc<T>> {
        let place = self.objects.entry(key);
        let before = if let Occupied(held) = &place { Some(held.get().clone()) } else { None };
        for filing in self.indexes.values_mut() {
            filing.refile(place.key(), before.as_deref(), after.map(|object| &**object));
        }
        match (place, after) {
            (place, Some(object)) => _ = place.insert_entry(object.clone()),
            (Occupied(held), None) => _ = held.remove(),
            (_, None) => {}
        }
        before
    }
}

impl<T: View> Cache<T> {
    pub(super) fn new(twins: Option<Arc<Twins<T>>>) -> Self {
        Self {
            contents: RwLock::new(Contents { objects: BTreeMap::new(), indexes: HashMap::new() }),
            handlers: Mutex::new(Handlers { next_id: 0, by_id: BTreeMap::new() }),
            progress: Progress::default(),
            listed: Mutex::default(),
            twins,
        }
    }

    pub(super) fn subscribe(&self, handler: Handler<T>, replay: Replay) -> u64 {
        let mut handlers = self.handlers.lock();
        if replay == Replay::Yes {
            let present: Vec<Arc<T>> = self.contents.read().objects.values().cloned().collect();
            present.iter().for_each(|object| handler(None, Some(object)));
        }
        let id = handlers.next_id;
        handlers.next_id += 1;
        handlers.by_id.insert(id, handler);
        id
    }

    pub(super) fn unsubscribe(&self, id: u64) {
        // Dropped outside the lock, because a handler may own other subscriptions.
        let _handler = self.handlers.lock().by_id.remove(&id);
    }

    /// Makes all the changes at once, so that no reader sees half of a relist, then tells the handlers.
    fn change(&self, changes: Vec<Entry<T>>) {
        let handlers = self.handlers.lock();
        let mut contents = self.contents.write();
        let changes: Vec<_> =
            changes.into_iter().map(|(key, after)| (contents.set(key, after.as_ref()), after)).collect();
        drop(contents);
        let tell = |before, after| handlers.by_id.values().for_each(|handler| handler(before, after));
        for change in &changes {
            match change {
                (None, None) => {}
                (Some(before), Some(after)) if before.meta().uid != after.meta().uid => {
                    tell(Some(before), None);
                    tell(None, Some(after));
                }
                (before, after) => tell(before.as_ref(), after.as_ref()),
            }
        }
    }

    fn entry(&self, object: Object) -> Entry<T> {
        let parsed = match &self.twins {
            Some(twins) => twins.parse(&object),
            None => object.parse().map(Arc::new),
        };
        (object.key, parsed.inspect_err(|error| tracing::error!(error = error.to_string(), "ignoring an object")).ok())
    }
}

impl<T: View> Sink for Cache<T> {
    fn put(&self, object: Object) {
        self.change(vec![self.entry(object)]);
    }

    fn remove(&self, object: Object) {
        self.change(vec![(object.key, None)]);
    }

    fn start_list(&self) {
        *self.listed.lock() = Vec::new();
    }

    fn list(&self, objects: Vec<Object>) {
        let entry = |object: Object| {
            let is_same = |old: &Arc<T>| old.meta().resource_version == object.revision && old.meta().uid == object.uid;
            let cached = self.contents.read().objects.get(&object.key).cloned().filter(is_same);
            if cached.is_some() { (object.key, cached) } else { self.entry(object) }
        };
        let mut entries = objects.into_iter().map(entry).collect();
        self.listed.lock().append(&mut entries);
    }

    fn finish_list(&self) {
        let (listed, contents) = (std::mem::take(&mut *self.listed.lock()), self.contents.read());
        if contents.objects.is_empty() {
            drop(contents);
            return self.change(listed);
        }
        let keys: HashSet<&ObjectKey> = listed.iter().map(|(key, _)| key).collect();
        let mut changes: Vec<_> =
            contents.objects.keys().filter(|key| !keys.contains(key)).map(|key| (key.clone(), None)).collect();
        let is_news =
            |(key, after): &Entry<T>| contents.objects.get(key).map(Arc::as_ptr) != after.as_ref().map(Arc::as_ptr);
        changes.extend(listed.into_iter().filter(is_news));
        drop(contents);
        self.change(changes);
    }

    fn reached(&self, revision: Revision) {
        self.progress.set(revision);
    }
}

#[cfg(test)]
mod tests {
    use coracle_objects::PartialObjectMetadata;
    use serde_json::json;

    use super::*;

    fn object(name: &str, uid: &str, revision: u64) -> Object {
        let json = json!({"metadata": {"name": name, "uid": uid, "resourceVersion": revision.to_string()}}).to_string();
        Object { key: ObjectKey::cluster(name), uid: uid.to_owned(), revision: Revision(revision), json }
    }

    #[test]
    fn a_relist_reports_exactly_what_was_missed() {
        let cache = Cache::<PartialObjectMetadata>::new(None);
        let replace = |objects: Vec<Object>| {
            cache.list(vec![object("of a list that broke off", "b", 1)]);
            cache.start_list();
            cache.list(objects);
            cache.finish_list();
        };
        cache.contents.write().add_index("uid", |object| vec![object.metadata.uid.clone()]);
        replace(vec![
            object("changed", "c", 1),
            object("gone", "g", 2),
            object("reborn", "r1", 3),
            object("same", "s", 4),
        ]);

        let (told, heard) = std::sync::mpsc::channel();
        let uid = |object: Option<&Arc<PartialObjectMetadata>>| {
            object.map_or("-".to_owned(), |object| object.metadata.uid.clone())
        };
        let tell = move |before: Option<&_>, after: Option<&_>| {
            told.send(format!("{}>{}", uid(before), uid(after))).unwrap();
        };
        cache.unsubscribe(cache.subscribe(Box::new(tell.clone()), Replay::Yes));
        cache.subscribe(Box::new(tell), Replay::No);
        assert_eq!(heard.try_iter().collect::<Vec<_>>(), ["->c", "->g", "->r1", "->s"]);

        replace(vec![object("changed", "c", 5), object("reborn", "r2", 6), object("same", "s", 4)]);
        assert_eq!(heard.try_iter().collect::<Vec<_>>(), ["g>-", "c>c", "r1>-", "->r2"]);
        let filed = ["g", "r1", "r2", "s"].map(|uid| cache.contents.read().look_up("uid", uid).len());
        assert_eq!(filed, [0, 0, 1, 1]);
    }
}
