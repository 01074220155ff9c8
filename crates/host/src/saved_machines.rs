//! The record of which simulated machines a cluster has. It is stored in the data folder, because the node controller
//! would delete the Nodes of any machine that a restart had forgotten.

use std::collections::{BTreeMap, BTreeSet};

use coracle_apiserver::{Server, State};
use coracle_client::Client;
use coracle_objects::node::ZONE_LABEL;
use coracle_objects::{Node, Resource};
use coracle_proto::v1::AddNodeRequest;
use serde::{Deserialize, Serialize};

use crate::config::DEFAULT_NODES;
use crate::nodes;

/// The machines of a cluster. This is a released format, so the names of the fields must not change.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct SavedMachines {
    /// The value of `--nodes`.
    numbered: u16,
    /// The names of the numbered machines that were removed.
    removed: BTreeSet<String>,
    /// The machines that were added, by name. One with the name of a numbered machine replaces that machine.
    added: BTreeMap<String, AddedMachine>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct AddedMachine {
    /// The machine's number, which determines its address.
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
    /// Loads the machines of the last start. `numbered` is this start's `--nodes`, if it was given. A different value
    /// also brings back the numbered machines that were removed.
    pub(crate) async fn load(server: &Server, reader: &Client, numbered: Option<u16>) -> anyhow::Result<Self> {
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

    /// Works the record out from the Nodes. A new cluster has no record, and neither has one that an older release ran.
    fn infer(all: &[Node]) -> Self {
        let simulated: BTreeMap<&str, &Node> =
            all.iter().filter(|node| nodes::is_simulated(node)).map(|node| (&*node.metadata.name, node)).collect();
        if simulated.is_empty() {
            return Self { numbered: DEFAULT_NODES, ..Self::default() };
        }
        let mut saved = Self::default();
        for (name, node) in &simulated {
            let zone = node.metadata.labels.get(ZONE_LABEL).cloned().unwrap_or_default();
            let address_number = nodes::machine_number(node);
            let number = name.strip_prefix("node").and_then(|digits| digits.parse::<u16>().ok()).filter(|number| {
                let expected = nodes::numbered_machine(*number);
                expected.name == *name
                    && expected.zone == zone
                    && address_number.is_none_or(|from_address| from_address == u32::from(*number))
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
        let names = (1..=saved.numbered).map(|number| nodes::numbered_machine(number).name);
        saved.removed = names.filter(|name| !simulated.contains_key(name.as_str())).collect();
        saved
    }

    /// Gives new numbers to the added machines whose numbers a larger `--nodes` has taken.
    fn renumber(&mut self) {
        let mut added = Vec::from_iter(self.added.values_mut());
        added.sort_by_key(|machine| machine.number);
        let mut last = u32::from(self.numbered);
        for machine in added {
            machine.number = machine.number.max(last + 1);
            last = machine.number;
        }
    }

    /// Returns each machine's number and description.
    pub(crate) fn all(&self) -> Vec<(u32, AddNodeRequest)> {
        let numbered = (1..=self.numbered).map(|number| (number.into(), nodes::numbered_machine(number)));
        let numbered = numbered
            .filter(|(_, request)| !self.removed.contains(&request.name) && !self.added.contains_key(&request.name));
        let added =
            self.added.clone().into_iter().map(|(name, AddedMachine { number, zone, labels, taints, capacity })| {
                (number, AddNodeRequest { name, zone, labels, taints, capacity })
            });
        numbered.chain(added).collect()
    }

    pub(crate) fn add(&mut self, number: u32, AddNodeRequest { name, zone, labels, taints, capacity }: AddNodeRequest) {
        self.added.insert(name, AddedMachine { number, zone, labels, taints, capacity });
    }

    /// Undoes an [`add`](Self::add), for a machine that could not register.
    pub(crate) fn forget(&mut self, name: &str) {
        self.added.remove(name);
    }

    /// Records that a machine was removed, so that it stays removed even if it is a numbered one.
    pub(crate) fn remove(&mut self, name: &str) {
        self.forget(name);
        self.removed.insert(name.to_owned());
    }

    /// Returns the highest number that a machine has.
    pub(crate) fn highest_number(&self) -> u32 {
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
        let found =
            Vec::from_iter(machines.iter().map(|(number, request)| (*number, &*request.name, request.capacity.len())));
        assert_eq!(found, [(1, "node01", 0), (4, "node04", 0), (6, "node07", 1)]);
    }
}
