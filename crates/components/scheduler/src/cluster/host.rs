//! A node with the pods on it.

use std::sync::{Arc, LazyLock};

use compact_str::CompactString;
use coracle_api::Quantity;
use coracle_objects::node::Taint;
use coracle_objects::{Node, Pod, ResourceList};
use coracle_placement::{ResourceAmounts, Usage, requests_with_defaults};

pub(crate) type HostId = usize;

/// What a container that states no request weighs in scores, so that such pods do not all go to one node.
static NOMINAL: LazyLock<ResourceList> = LazyLock::new(|| {
    [("cpu".to_owned(), Quantity::from_millis(100)), ("memory".to_owned(), Quantity::from_bytes(200 << 20))].into()
});

/// A pod with its requests worked out.
pub(crate) struct Tenant {
    pub(crate) pod: Arc<Pod>,
    pub(crate) usage: Usage,
    /// CPU and memory, with nominal amounts for unstated requests.
    pub(crate) load: [i128; 2],
    priority: i32,
}

impl Tenant {
    pub(crate) fn new(pod: Arc<Pod>) -> Arc<Self> {
        let load = ResourceAmounts::from(&requests_with_defaults(&pod.spec, &NOMINAL));
        Arc::new(Self { usage: Usage::of(&pod.spec), load: [load.cpu, load.memory], priority: pod.spec.priority, pod })
    }

    pub(crate) fn priority(&self) -> i32 {
        self.priority
    }
}

/// A decision looks at hundreds of these, so what it reads of every node is copied here, where it is quick to reach.
#[derive(Default)]
pub(crate) struct Host {
    pub(crate) id: HostId,
    pub(crate) node: Arc<Node>,
    name: CompactString,
    pub(crate) exists: bool,
    pub(crate) is_cordoned: bool,
    is_tainted: bool,
    pub(crate) allocatable: ResourceAmounts,
    pub(crate) usage: Usage,
    pub(crate) load: [i128; 2],
    /// Waiting pods for which room is held here.
    pub(crate) nominees: Vec<Arc<Tenant>>,
    /// Lowest priority first.
    tenants: Vec<Arc<Tenant>>,
    pub(super) vacated_at: u64,
}

impl Host {
    pub(super) fn absent(id: HostId, name: &str) -> Self {
        let mut node = Node::default();
        node.metadata.name = name.to_owned();
        Self { id, node: Arc::new(node), name: name.into(), ..Self::default() }
    }

    /// Returns the version before.
    pub(super) fn set_node(&mut self, node: Arc<Node>) -> Arc<Node> {
        (self.is_cordoned, self.is_tainted) = (node.spec.unschedulable, !node.spec.taints.is_empty());
        self.allocatable = ResourceAmounts::from(&node.status.allocatable);
        std::mem::replace(&mut self.node, node)
    }

    pub(crate) fn taints(&self) -> &[Taint] {
        if self.is_tainted { &self.node.spec.taints } else { &[] }
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn tenants_below(&self, priority: i32) -> &[Arc<Tenant>] {
        &self.tenants[..self.tenants.partition_point(|each| each.priority() < priority)]
    }

    pub(super) fn add(&mut self, tenant: Arc<Tenant>) {
        self.usage += &tenant.usage;
        self.load = [0, 1].map(|at| self.load[at] + tenant.load[at]);
        self.tenants.insert(self.tenants_below(tenant.priority()).len(), tenant);
    }

    pub(super) fn remove(&mut self, tenant: &Arc<Tenant>) {
        self.usage -= &tenant.usage;
        self.load = [0, 1].map(|at| self.load[at] - tenant.load[at]);
        self.tenants.retain(|each| !Arc::ptr_eq(each, tenant));
    }
}
