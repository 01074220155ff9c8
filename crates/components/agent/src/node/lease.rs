//! The heartbeat.

use coracle_api::{ObjectKey, Result};
use coracle_client::Patch;
use coracle_objects::{Lease, Resource};
use serde_json::json;

use super::{Persistence, Rhythm};
use crate::Agent;

pub(crate) async fn renew_lease(agent: &Agent) {
    let mut rhythm = Rhythm::new(agent.config.heartbeat(), agent.config.head_start, agent.clock.now());
    loop {
        // Counted from before the call, so that a jump of the clock during it is answered at once.
        let next = rhythm.next(agent.clock.now());
        let mut persistence = Persistence::default();
        while let Err(error) = renew(agent).await {
            // However long the server has been away, its return is noticed within one heartbeat.
            let wait = persistence.after(error, agent, "renew the lease");
            let _ = tokio::time::timeout(agent.config.heartbeat(), wait).await;
        }
        agent.clock.sleep_until_coalesced(next).await;
    }
}

async fn renew(agent: &Agent) -> Result<()> {
    let Some(node) = agent.node() else { return Ok(()) };
    let name = &agent.machine.name;
    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": name, "uid": node.metadata.uid});
    let lease = json!({
        "metadata": {"name": name, "ownerReferences": [owner]},
        "spec": {
            "holderIdentity": name,
            "leaseDurationSeconds": agent.config.node_lease_duration_seconds,
            "renewTime": agent.clock.now().micros(),
        },
    });
    let key = ObjectKey::new(Lease::NODE_NAMESPACE, name);
    match agent.client.patch(&Lease::RESOURCE, &key, Patch::merge(lease.clone())).await {
        Err(error) if error.is_not_found() => agent.client.create(&Lease::RESOURCE, &key.namespace, &lease).await,
        renewed => renewed,
    }
    .map(drop)
}
