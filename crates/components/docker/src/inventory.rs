//! A machine inventory for the node controller, whose machines are Docker containers.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use anyhow::{Context, ensure};
use bollard::query_parameters::ListContainersOptions;
use coracle_node_controller::Inventory;
use futures::FutureExt;
use futures::future::BoxFuture;

/// The label of a container that is a machine. Its value is `CLUSTER/NODE`.
const MACHINE_LABEL: &str = "coracle.dev/machine";
const LIST_TIMEOUT: Duration = Duration::from_secs(10);

/// Lists the containers that have the label `coracle.dev/machine=CLUSTER/NODE`, whether they run or not.
pub struct DockerInventory {
    cluster: String,
}

impl DockerInventory {
    /// Creates the inventory of the cluster with this name. It does not contact Docker yet.
    pub fn new(cluster: String) -> Self {
        Self { cluster }
    }

    /// Lists the machines. It connects each time, so that it also finds an engine that was down at the start.
    async fn read(&self) -> anyhow::Result<HashSet<String>> {
        let filters = Some(HashMap::from([("label".to_owned(), vec![MACHINE_LABEL.to_owned()])]));
        let options = ListContainersOptions { all: true, filters, ..Default::default() };
        let docker = crate::connection::client()?;
        let containers = tokio::time::timeout(LIST_TIMEOUT, docker.list_containers(Some(options))).await??;
        let labels = containers.iter().filter_map(|container| container.labels.as_ref()?.get(MACHINE_LABEL));
        node_names(&self.cluster, labels.map(String::as_str))
    }
}

impl Inventory for DockerInventory {
    fn name(&self) -> &'static str {
        "docker"
    }

    fn machines(&self) -> BoxFuture<'_, anyhow::Result<HashSet<String>>> {
        async { self.read().await.context("cannot list Docker's containers") }.boxed()
    }
}

/// Returns the node names in the labels of this cluster. One label that names no node fails the whole list, because
/// skipping it might get the node that it meant deleted.
fn node_names<'a>(cluster: &str, labels: impl Iterator<Item = &'a str>) -> anyhow::Result<HashSet<String>> {
    let parts = labels.map(|label| (label, label.split_once('/').unwrap_or((label, ""))));
    parts
        .filter(|(_, (owner, _))| owner.trim() == cluster)
        .map(|(label, (_, node))| {
            let node = node.trim().to_ascii_lowercase();
            ensure!(
                coracle_api::names::dns_subdomain(&node).is_empty(),
                "{MACHINE_LABEL}={label:?} is not CLUSTER/NODE"
            );
            Ok(node)
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_clusters_containers_count() {
        let labels = ["demo/a", "demo/B", "demo2/c", "other/not a name", "d", ""];
        assert_eq!(node_names("demo", labels.into_iter()).unwrap(), HashSet::from(["a".into(), "b".into()]));
    }

    #[test]
    fn a_label_that_names_no_node_fails_the_list() {
        for label in ["demo", "demo/", "demo/a,b"] {
            assert!(node_names("demo", ["demo/a", label].into_iter()).unwrap_err().to_string().contains(label));
        }
    }
}
