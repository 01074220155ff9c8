//! The machine inventory: where the controller learns which machines exist, like a cloud provider in Kubernetes.

mod file;

use std::collections::HashSet;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use parking_lot::Mutex;

use self::file::FileInventory;
use crate::config::Config;

/// A source of the list of machines. An unhealthy node whose machine has left the list is deleted.
pub trait Inventory: Send + Sync {
    /// Returns the name with which the nodes that this inventory has listed are annotated. No other node is deleted.
    fn name(&self) -> &'static str;

    /// Lists the node name of every machine that exists, whether it is running or not.
    fn machines(&self) -> BoxFuture<'_, anyhow::Result<HashSet<String>>>;
}

/// Returns the inventory that `--machine-inventory-file` names, if any.
pub(crate) fn from_config(config: &Config) -> Option<Arc<dyn Inventory>> {
    Some(Arc::new(FileInventory(config.machine_inventory_file.clone()?)))
}

/// An inventory in memory, for the simulated machines of a one-process cluster.
#[derive(Default)]
pub struct SimulatedInventory(Mutex<HashSet<String>>);

impl SimulatedInventory {
    /// Lists a machine.
    pub fn add(&self, name: &str) {
        self.0.lock().insert(name.to_owned());
    }

    /// Takes a machine off the list.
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
