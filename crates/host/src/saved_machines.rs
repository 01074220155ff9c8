//! Which simulated machines a cluster has. It is stored, or a restart would delete the nodes that it forgot.

use std::collections::{BTreeMap, BTreeSet};

use coracle_apiserver::{Server, State};
use coracle_client::Client;
use coracle_objects::node::ZONE_LABEL;
use coracle_objects::{Node, Resource};
use coracle_proto::v1::AddNodeRequest;
use serde::{Deserialize, Serialize};

use super::config::DEFAULT_NODES;
use super::nodes;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct SavedMachines {
    /// The value of `--nodes`.
    numbered: u16,
    /// The numbered machines that were removed.
    removed: BTreeSet<String>,
    /// By name. One may have the name of a numbered machine, which it then replaces.
    added: BTreeMap<String, AddedMachine>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct AddedMachine {
    /// Decides its address.
    number: u32,
    zone: String,
    labels: BTreeMap<String, String>,
    taints: Vec<String>,
    capacity: BTreeMap<String, String>,
}

impl State for SavedMachines {
    const NAME: &str = "machines";
    const FORMAT: u32 = 1;
}

impl SavedMachines {
    /// Those of the last start, with `numbered` in place of that start's `--nodes`.
    pub(super) async fn load(server: &Server, reader: &Client, numbered: Option<u16>) -> anyhow::Result<Self> {
        let mut saved = match server.read_state()? {
            Some(saved) => saved,
            None => {
                let nodes = reader.list(&Node::RESOURCE, Default::default()).await?;
                Self::infer(&nodes.iter().map(|node| node.parse()).collect::<Result<Vec<Node>, _>>()?)
            }
        };
        if let Some(numbered) = numbered.filter(|numbered| *numbered != saved.numbered) {
            saved.numbered = numbered;
            saved.removed.clear();
        }
        saved.renumber();
        Ok(saved)
    }

    /// A new cluster has no record, and nor has one that an older release ran. That one's Nodes tell what it had.
    fn infer(all: &[Node]) -> Self {
        let simulated: BTreeMap<&str, &Node> =
            all.iter().filter(|node| nodes::is_simulated(node)).map(|node| (&*node.metadata.name, node)).collect();
        if simulated.is_empty() {
            return Self { numbered: DEFAULT_NODES, ..Self::default() };
        }
        let mut saved = Self::default();
        for (name, node) in &simulated {
            let zone = node.metadata.labels.get(ZONE_LABEL).cloned().unwrap_or_default();
            let address_number = nodes::number_of(node);
            let number = name.strip_prefix("node").and_then(|digits| digits.parse::<u16>().ok()).filter(|number| {
                let usual = nodes::numbered(*number);
                usual.name == *name && usual.zone == zone && address_number.is_none_or(|it| it == u32::from(*number))
            });
            match number {
                Some(number) => saved.numbered = saved.numbered.max(number),
                None => {
                    let capacity = node.status.capacity.iter().map(|(name, amount)| (name.clone(), amount.to_string()));
                    let capacity = capacity
                        .filter(|(name, amount)| coracle_agent::parse_capacity(&format!("{name}={amount}")).is_ok());
                    let number = address_number.unwrap_or_default();
                    let added = AddedMachine { number, zone, capacity: capacity.collect(), ..AddedMachine::default() };
                    saved.added.insert((*name).to_owned(), added);
                }
            }
        }
        let names = (1..=saved.numbered).map(|number| nodes::numbered(number).name);
        saved.removed = names.filter(|name| !simulated.contains_key(name.as_str())).collect();
        saved
    }

    /// Moves the added machines whose addresses the numbered ones now have.
    fn renumber(&mut self) {
        let mut added = Vec::from_iter(self.added.values_mut());
        added.sort_by_key(|machine| machine.number);
        let mut last = u32::from(self.numbered);
        for machine in added {
            machine.number = machine.number.max(last + 1);
            last = machine.number;
        }
    }

    /// Each machine's number and description.
    pub(super) fn all(&self) -> Vec<(u32, AddNodeRequest)> {
        let numbered = (1..=self.numbered).map(|number| (number.into(), nodes::numbered(number)));
        let numbered =
            numbered.filter(|(_, it)| !self.removed.contains(&it.name) && !self.added.contains_key(&it.name));
        let added =
            self.added.clone().into_iter().map(|(name, AddedMachine { number, zone, labels, taints, capacity })| {
                (number, AddNodeRequest { name, zone, labels, taints, capacity })
            });
        numbered.chain(added).collect()
    }

    pub(super) fn add(&mut self, number: u32, AddNodeRequest { name, zone, labels, taints, capacity }: AddNodeRequest) {
        self.added.insert(name, AddedMachine { number, zone, labels, taints, capacity });
    }

    /// Takes back an [`add`](Self::add).
    pub(super) fn forget(&mut self, name: &str) {
        self.added.remove(name);
    }

    pub(super) fn remove(&mut self, name: &str) {
        self.forget(name);
        self.removed.insert(name.to_owned());
    }

    /// No machine has a higher number.
    pub(super) fn highest_number(&self) -> u32 {
        self.added.values().map(|machine| machine.number).fold(self.numbered.into(), u32::max)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_nodes_of_an_older_release_tell_which_machines_it_had() {
        let node = |(name, zone, address): (&str, &str, &str)| {
            let labels = json!({ZONE_LABEL: zone, "node.kubernetes.io/instance-type": "simulated"});
            let status = json!({"capacity": {"cpu": "16"}, "addresses": [{"address": address}]});
            let metadata =
                json!({"name": name, "labels": labels, "annotations": {"coracle.dev/registered-by": "agent"}});
            serde_json::from_value::<Node>(json!({"metadata": metadata, "status": status})).unwrap()
        };
        let simulated =
            [("node01", "zone-a", "172.20.0.1"), ("node04", "zone-a", "172.20.0.4"), ("node07", "", "172.20.0.6")];
        let mut nodes = Vec::from(simulated.map(node));
        nodes.push(serde_json::from_value(json!({"metadata": {"name": "node02"}})).unwrap());
        let machines = SavedMachines::infer(&nodes).all();
        let found = Vec::from_iter(machines.iter().map(|(number, it)| (*number, &*it.name, it.capacity.len())));
        assert_eq!(found, [(1, "node01", 0), (4, "node04", 0), (6, "node07", 1)]);
    }
}
