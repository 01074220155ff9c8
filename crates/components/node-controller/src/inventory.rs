//! Where the controller learns which machines exist.

mod file;

use std::collections::HashSet;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use parking_lot::Mutex;

use self::file::FileInventory;
use crate::Config;

pub trait Inventory: Send + Sync {
    /// Marks the nodes that this inventory has listed. It deletes no others.
    fn name(&self) -> &'static str;

    /// The node name of every machine that exists, whether it runs or not.
    fn machines(&self) -> BoxFuture<'_, anyhow::Result<HashSet<String>>>;
}

pub(crate) fn named_by(config: &Config) -> Option<Arc<dyn Inventory>> {
    Some(Arc::new(FileInventory(config.machine_inventory_file.clone()?)))
}

/// The machines of a one-process cluster.
#[derive(Default)]
pub struct SimulatedInventory(Mutex<HashSet<String>>);

impl SimulatedInventory {
    pub fn add(&self, name: &str) {
        self.0.lock().insert(name.to_owned());
    }

    pub fn remove(&self, name: &str) {
        self.0.lock().remove(name);
    }
}

impl Inventory for SimulatedInventory {
    fn name(&self) -> &'static str {
        "simulated"
    }

    fn machines(&self) -> BoxFuture<'_, anyhow::Result<HashSet<String>>> {
        ready(Ok(self.0.lock().clone())).boxed()
    }
}
