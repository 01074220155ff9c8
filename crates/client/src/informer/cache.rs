//! An informer's objects, indexes and handlers.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use coracle_api::{ObjectKey, Revision};
use coracle_objects::View;
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

use super::reflector::Sink;
use crate::Object;

type Handler<T> = Box<dyn Fn(Option<&Arc<T>>, Option<&Arc<T>>) + Send>;

pub(super) struct Cache<T> {
    pub(super) contents: RwLock<Contents<T>>,
    /// Locked across a change and its handlers, so that a new handler sees each change exactly once.
    handlers: Mutex<Handlers<T>>,
    pub(super) progress: watch::Sender<Revision>,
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

    pub(super) fn look_up(&self, index: &str, value: &str) -> Vec<Arc<T>> {
        let keys = self.indexes.get(index).and_then(|filing| filing.keys.get(value));
        keys.into_iter().flatten().filter_map(|key| self.objects.get(key).cloned()).collect()
    }

    fn set(&mut self, key: &ObjectKey, after: Option<&Arc<T>>) -> Option<Arc<T>> {
        let before = match after {
            Some(object) => self.objects.insert(key.clone(), object.clone()),
            None => self.objects.remove(key),
        };
        self.indexes
            .values_mut()
            .for_each(|filing| filing.refile(key, before.as_deref(), after.map(|object| &**object)));
        before
    }
}

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self {
            contents: RwLock::new(Contents { objects: BTreeMap::new(), indexes: HashMap::new() }),
            handlers: Mutex::new(Handlers { next_id: 0, by_id: BTreeMap::new() }),
            progress: watch::Sender::default(),
        }
    }
}

impl<T: View> Cache<T> {
    pub(super) fn subscribe(&self, handler: Handler<T>) -> u64 {
        let mut handlers = self.handlers.lock();
        let present: Vec<Arc<T>> = self.contents.read().objects.values().cloned().collect();
        present.iter().for_each(|object| handler(None, Some(object)));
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
    fn change(&self, changes: Vec<(ObjectKey, Option<Arc<T>>)>) {
        let handlers = self.handlers.lock();
        let mut contents = self.contents.write();
        let changes: Vec<_> =
            changes.into_iter().map(|(key, after)| (contents.set(&key, after.as_ref()), after)).collect();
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

    fn entry(object: Object) -> (ObjectKey, Option<Arc<T>>) {
        let parsed = object.parse().inspect_err(|error| tracing::error!(%error, "ignoring an object"));
        (object.key, parsed.ok().map(Arc::new))
    }
}

impl<T: View> Sink for Cache<T> {
    fn put(&self, object: Object) {
        self.change(vec![Self::entry(object)]);
    }

    fn remove(&self, object: Object) {
        self.change(vec![(object.key, None)]);
    }

    fn replace(&self, objects: Vec<Object>) {
        let cached = self.contents.read().objects.clone();
        let listed: HashSet<&ObjectKey> = objects.iter().map(|object| &object.key).collect();
        let mut changes: Vec<_> =
            cached.keys().filter(|key| !listed.contains(key)).map(|key| (key.clone(), None)).collect();
        let is_cached = |object: &Object| {
            cached
                .get(&object.key)
                .is_some_and(|old| old.meta().resource_version == object.revision && old.meta().uid == object.uid)
        };
        changes.extend(objects.into_iter().filter(|object| !is_cached(object)).map(Self::entry));
        self.change(changes);
    }

    fn reached(&self, revision: Revision) {
        self.progress.send_replace(revision);
    }
}

#[cfg(test)]
mod tests {
    use coracle_objects::Partial;
    use serde_json::json;

    use super::*;

    fn object(name: &str, uid: &str, revision: u64) -> Object {
        let json = json!({"metadata": {"name": name, "uid": uid, "resourceVersion": revision.to_string()}}).to_string();
        Object { key: ObjectKey::cluster(name), uid: uid.to_owned(), revision: Revision(revision), json }
    }

    #[test]
    fn a_relist_reports_exactly_what_was_missed() {
        let cache = Cache::<Partial>::default();
        cache.contents.write().add_index("uid", |object| vec![object.metadata.uid.clone()]);
        cache.replace(vec![
            object("changed", "c", 1),
            object("gone", "g", 2),
            object("reborn", "r1", 3),
            object("same", "s", 4),
        ]);

        let (told, heard) = std::sync::mpsc::channel();
        let uid = |object: Option<&Arc<Partial>>| object.map_or("-".to_owned(), |object| object.metadata.uid.clone());
        cache.subscribe(Box::new(move |before, after| told.send(format!("{}>{}", uid(before), uid(after))).unwrap()));
        assert_eq!(heard.try_iter().collect::<Vec<_>>(), ["->c", "->g", "->r1", "->s"]);

        cache.replace(vec![object("changed", "c", 5), object("reborn", "r2", 6), object("same", "s", 4)]);
        assert_eq!(heard.try_iter().collect::<Vec<_>>(), ["g>-", "c>c", "r1>-", "->r2"]);
        let filed = ["g", "r1", "r2", "s"].map(|uid| cache.contents.read().look_up("uid", uid).len());
        assert_eq!(filed, [0, 0, 1, 1]);
    }
}
