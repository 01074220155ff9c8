//! The node's heartbeat, which is the renewal of its Lease in `kube-node-lease`.

use coracle_api::{ObjectKey, Result};
use coracle_client::Patch;
use coracle_objects::{Lease, Resource};
use serde_json::json;

use super::interval::Interval;
use super::retry::Retry;
use crate::agent::Agent;

/// Renews the Lease once in each heartbeat period, and never returns.
pub(crate) async fn renew_lease(agent: &Agent) {
    let mut interval = Interval::new(agent.config.heartbeat_period(), agent.config.phase_offset, agent.clock.now());
    loop {
        // Compute the next tick before the call. If the clock jumps during the call, the next heartbeat is then sent at
        // once.
        let began = agent.clock.now();
        let next = interval.next(began);
        let mut retry = Retry::default();
        while let Err(error) = renew(agent).await {
            // Limit the back-off, so that the agent notices the API server's return within one heartbeat period.
            let wait = retry.wait_after(error, agent, "renew the lease");
            let _ = tokio::time::timeout(agent.config.heartbeat_period(), wait).await;
        }
        // One renewal in an advance shows the node controller that this node is alive until the advance ends.
        agent.clock.wait_while_suspended(began).await;
        agent.clock.sleep_until_coalesced(next).await;
    }
}

/// Renews or creates the Lease. The Node owns it, so that it is deleted with the Node.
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
