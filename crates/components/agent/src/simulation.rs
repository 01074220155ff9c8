//! How a test steers a simulated machine's containers without writing to their pods.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use coracle_api::selector::LabelSelector;
use coracle_objects::Pod;
use coracle_objects::pod::Container;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::runtime::check_setting;

const MAX_IGNORED_ANNOTATIONS: usize = 10;

/// Shared by a machine's agent and whoever steers it.
#[derive(Debug, Default)]
pub struct Simulation {
    rules: Mutex<Arc<[Rule]>>,
    /// By the pod's uid, then the container's name.
    orders: Mutex<HashMap<String, HashMap<String, Orders>>>,
    nudges: watch::Sender<()>,
    /// A sentence for each of the first few malformed annotations.
    ignored_annotations: Mutex<BTreeSet<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Order {
    /// Ends the current run with this code.
    Exit(u8),
    OutOfMemory,
    /// Holds for later runs too.
    Ready(bool),
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Orders {
    pub(crate) end: Option<Order>,
    pub(crate) ready: Option<bool>,
}

/// The settings of the annotations, for the containers that match.
#[derive(Clone, Debug)]
pub struct Rule {
    image: String,
    labels: LabelSelector,
    container: String,
    pub(crate) settings: BTreeMap<String, String>,
    /// Shared by the clones that each machine has.
    has_matched: Arc<AtomicBool>,
}

impl Rule {
    /// An empty `image` is any, and an empty `container` any main one.
    pub fn new(
        image: String,
        labels: LabelSelector,
        container: String,
        settings: BTreeMap<String, String>,
    ) -> Result<Self, String> {
        if settings.is_empty() {
            return Err("a rule needs at least one setting, such as run-for or exit-code".to_owned());
        }
        for (setting, value) in &settings {
            check_setting(setting, value).map_err(|why| format!("{setting}={value}: {why}"))?;
        }
        Ok(Self { image, labels, container, settings, has_matched: Arc::default() })
    }

    /// Whether it has applied to any container so far.
    pub fn has_matched(&self) -> bool {
        self.has_matched.load(Ordering::Relaxed)
    }

    pub(crate) fn matches(&self, pod: &Pod, container: &Container, is_main: bool) -> bool {
        let is_named = if self.container.is_empty() { is_main } else { self.container == container.name };
        let matches = is_named && self.labels.matches(&pod.metadata.labels) && covers(&self.image, &container.image);
        self.has_matched.fetch_or(matches, Ordering::Relaxed);
        matches
    }
}

/// Whether `image` is `wanted`, with or without a tag and a digest after it.
fn covers(wanted: &str, image: &str) -> bool {
    let is_version = |rest: &str| rest.is_empty() || rest.starts_with([':', '@']) && !rest.contains('/');
    wanted.is_empty() || image.strip_prefix(wanted).is_some_and(is_version)
}

impl Simulation {
    pub fn set_rules(&self, rules: Arc<[Rule]>) {
        *self.rules.lock() = rules;
        self.nudge();
    }

    pub fn order(&self, uid: &str, container: &str, order: Order) {
        let mut all = self.orders.lock();
        let orders = all.entry(uid.to_owned()).or_default().entry(container.to_owned()).or_default();
        match order {
            Order::Ready(ready) => orders.ready = Some(ready),
            end => orders.end = Some(end),
        }
        self.nudge();
    }

    /// Has the agent look at its pods, and retry its failed calls, at once.
    pub fn nudge(&self) {
        self.nudges.send_replace(());
    }

    pub fn ignored_annotations(&self) -> Vec<String> {
        self.ignored_annotations.lock().iter().cloned().collect()
    }

    pub(crate) fn note_ignored_annotation(&self, pod: &Pod, complaint: &str) {
        let mut noted = self.ignored_annotations.lock();
        if noted.len() < MAX_IGNORED_ANNOTATIONS {
            noted.insert(format!("the pod {}: {complaint}", pod.metadata.key()));
        }
    }

    pub(crate) fn nudges(&self) -> watch::Receiver<()> {
        self.nudges.subscribe()
    }

    pub(crate) fn rules(&self) -> Arc<[Rule]> {
        self.rules.lock().clone()
    }

    /// An order to end is given out once.
    pub(crate) fn take_orders(&self, uid: &str, container: &str) -> Orders {
        let mut all = self.orders.lock();
        let orders = all.get_mut(uid).and_then(|pod| pod.get_mut(container));
        orders.map(|orders| Orders { end: orders.end.take(), ready: orders.ready }).unwrap_or_default()
    }

    pub(crate) fn forget(&self, uid: &str) {
        self.orders.lock().remove(uid);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_without_a_version_covers_all_its_versions() {
        for (wanted, image, expected) in [
            ("", "web", true),
            ("web", "web:2", true),
            ("web", "web@sha256:00", true),
            ("web:2", "web:2", true),
            ("web:2", "web:20", false),
            ("web", "website", false),
            ("web", "web:5000/db", false),
        ] {
            assert_eq!(covers(wanted, image), expected, "{wanted} {image}");
        }
    }
}
