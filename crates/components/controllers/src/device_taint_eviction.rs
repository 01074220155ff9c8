//! The controller that evicts the pods whose devices have a `NoExecute` taint which their claims do not tolerate.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use coracle_api::{Clock, Gate, ObjectKey, Result, Time};
use coracle_client::{EventRecorder, Index, Informer, Patch, Requeue, WorkQueue};
use coracle_objects::devices::{
    AllocatedDevice, DeviceTaint, DeviceTaintRule, NO_EXECUTE, ResourceClaim, ResourceSlice,
};
use coracle_objects::{Condition, Pod, Resource, View};
use parking_lot::Mutex;
use serde_json::json;

use crate::cached_client::CachedClient;
use crate::requests::ignore_not_found;
use crate::setup::{Setup, WORKERS};

const IN_PROGRESS: &str = "EvictionInProgress";

struct Controller {
    pods: CachedClient<Pod>,
    claims: Informer<ResourceClaim>,
    slices_by_pool: Index<ResourceSlice>,
    /// This is `None` unless the server has the kind.
    rules: Option<CachedClient<DeviceTaintRule>>,
    /// How many pods each rule has evicted since the controller started, by its uid.
    evicted: Mutex<HashMap<String, usize>>,
    recorder: EventRecorder,
    clock: Clock,
}

fn pool_id(driver: &str, pool: &str) -> String {
    format!("{driver}/{pool}")
}

pub(crate) async fn run(Setup { context, .. }: &Setup) {
    if !context.profile.has(Gate::DRADeviceTaints) {
        return std::future::pending().await;
    }
    let pods = CachedClient::<Pod>::new(context);
    let claims = context.informers.of::<ResourceClaim>();
    let slices = context.informers.of::<ResourceSlice>();
    let rules = DeviceTaintRule::is_served(context.profile).then(|| CachedClient::<DeviceTaintRule>::new(context));
    let [queue, rule_queue] = ["device_taint_eviction", "device_taint_rules"].map(|name| context.queue(name));
    let slices_by_pool = slices.index("pool", |it: &ResourceSlice| vec![pool_id(&it.spec.driver, &it.spec.pool.name)]);
    let claims_by_pool = claims.index("pool", |claim: &ResourceClaim| {
        claim.allocated_devices().iter().map(|device| pool_id(&device.driver, &device.pool)).collect()
    });
    let _claims = claims.on_change({
        let queue = queue.clone();
        move |before, after| after.or(before).into_iter().for_each(|claim| queue.add(claim.key()))
    });
    let _slices = slices.on_change({
        let queue = queue.clone();
        move |before, after| {
            let Some(slice) = after.or(before) else { return };
            let users = claims_by_pool.get(&pool_id(&slice.spec.driver, &slice.spec.pool.name));
            users.iter().for_each(|claim| queue.add(claim.key()));
        }
    });
    let _pods = pods.on_change({
        let queue = queue.clone();
        move |before, after| {
            let Some(pod) = after.or(before).filter(|pod| pod.node().is_some()) else { return };
            let claims = pod.resource_claims().filter_map(|(_, key)| key).chain(pod.extended_resource_claim());
            claims.for_each(|key| queue.add(key));
        }
    });
    let _rules = rules.as_ref().map(|rules| {
        let queue = queue.clone();
        let claims = claims.clone();
        let all_claims = rules.on_change(move |_, _| claims.all().iter().for_each(|claim| queue.add(claim.key())));
        [all_claims, rules.enqueue_changes(&rule_queue)]
    });
    tokio::join!(pods.wait_for_sync(), claims.wait_for_sync(), slices.wait_for_sync());
    let controller = Controller {
        pods,
        claims,
        slices_by_pool,
        rules,
        evicted: Mutex::default(),
        recorder: context.recorder("device-taint-eviction-controller", ""),
        clock: context.clock.clone(),
    };
    tokio::join!(
        queue.run(WORKERS, async |key| {
            let outcome = controller.sync_claim(key).await;
            controller.rules().iter().for_each(|rule| rule_queue.add(rule.key()));
            outcome
        }),
        rule_queue.run(1, async |key| ignore_not_found(controller.sync_rule(key, &rule_queue).await)
            .map(|()| Requeue::OnChange)),
    );
}

/// Returns when a taint evicts the users of a device, or `None` if it never does. Only a toleration that names the
/// effect `NoExecute` delays that.
fn eviction_time(taint: &DeviceTaint, device: &AllocatedDevice) -> Option<Time> {
    let matching = device.tolerations.iter().filter(|it| it.effect == NO_EXECUTE && it.tolerates(taint));
    let delays: Vec<i64> = matching.map(|toleration| toleration.toleration_seconds).collect::<Option<_>>()?;
    let delay = delays.into_iter().min().unwrap_or(0).max(0);
    (taint.effect == NO_EXECUTE).then(|| taint.time_added.unwrap_or_default().plus_seconds(delay))
}

/// Returns when a rule evicts the users of a claim.
fn eviction_time_by_rule(rule: &DeviceTaintRule, claim: &ResourceClaim) -> Option<Time> {
    let selected = claim.allocated_devices().iter().filter(|it| rule.selects(&it.driver, &it.pool, &it.device));
    selected.filter_map(|device| eviction_time(&rule.spec.taint, device)).min()
}

impl Controller {
    fn rules(&self) -> Vec<Arc<DeviceTaintRule>> {
        self.rules.as_ref().map(|rules| rules.all()).unwrap_or_default()
    }

    /// Returns the pods that run with the claim, and are not being deleted yet.
    fn users(&self, claim: &ResourceClaim) -> Vec<Arc<Pod>> {
        let pods = claim.status.reserved_for.iter().filter_map(|consumer| {
            let pod = self.pods.get(&ObjectKey::new(&claim.metadata.namespace, &consumer.name))?;
            (pod.metadata.uid == consumer.uid && pod.node().is_some() && pod.is_active()).then_some(pod)
        });
        pods.collect()
    }

    /// Returns when the taints that the driver has published evict the users of a device.
    fn eviction_time_by_driver(&self, device: &AllocatedDevice) -> Option<Time> {
        let slices = self.slices_by_pool.get(&pool_id(&device.driver, &device.pool));
        let newest = slices.iter().map(|slice| slice.spec.pool.generation).max()?;
        let current = slices.iter().filter(|slice| slice.spec.pool.generation == newest);
        let published = current.flat_map(|slice| slice.spec.devices.iter().flatten());
        let taints = published.filter(|it| it.name == device.device).flat_map(|it| &it.taints);
        taints.filter_map(|taint| eviction_time(taint, device)).min()
    }

    async fn sync_claim(&self, key: ObjectKey) -> Result<Requeue> {
        let Some(claim) = self.claims.get(&key) else { return Ok(Requeue::OnChange) };
        let rules = self.rules();
        let by_driver = claim.allocated_devices().iter().filter_map(|device| self.eviction_time_by_driver(device));
        let due = by_driver.chain(rules.iter().filter_map(|rule| eviction_time_by_rule(rule, &claim))).min();
        let now = self.clock.now();
        if due.is_none_or(|due| now < due) {
            return Ok(due.into());
        }
        for pod in self.users(&claim) {
            // The rules' counts come first, so that a status never says that an eviction has not started.
            for rule in rules.iter().filter(|rule| eviction_time_by_rule(rule, &claim).is_some()) {
                *self.evicted.lock().entry(rule.metadata.uid.clone()).or_default() += 1;
            }
            ignore_not_found(self.evict(&pod, now).await)?;
        }
        Ok(Requeue::OnChange)
    }

    async fn evict(&self, pod: &Pod, now: Time) -> Result<()> {
        let message = "Device Taint manager: deleting due to NoExecute taint";
        let condition = Condition::new("DisruptionTarget", true, "DeletionByDeviceTaintManager", message);
        let condition = condition.with_transition_time(&pod.status.conditions, now);
        self.pods.patch(pod, Patch::strategic(json!({"status": {"conditions": [condition]}})).to_status()).await?;
        self.pods.delete(pod).await?;
        self.recorder.normal(pod.reference(), "DeviceTaintManagerEviction", "Marking for deletion");
        Ok(())
    }

    /// Writes the rule's condition, which says whether pods have yet to be evicted.
    async fn sync_rule(&self, key: ObjectKey, queue: &WorkQueue) -> Result<()> {
        let Some(rules) = &self.rules else { return Ok(()) };
        let existing: HashSet<String> = rules.all().iter().map(|rule| rule.metadata.uid.clone()).collect();
        self.evicted.lock().retain(|uid, _| existing.contains(uid));
        let Some(rule) = rules.get(&key) else { return Ok(()) };
        let mut as_no_execute = DeviceTaintRule::clone(&rule);
        NO_EXECUTE.clone_into(&mut as_no_execute.spec.taint.effect);
        let mut claims = self.claims.all();
        queue.pace(&key, claims.len());
        claims.retain(|claim| eviction_time_by_rule(&as_no_execute, claim).is_some());
        let affected =
            HashSet::<ObjectKey>::from_iter(claims.iter().flat_map(|it| self.users(it)).map(|it| it.key())).len();
        let evicted = self.evicted.lock().get(&rule.metadata.uid).copied().unwrap_or(0);
        let (is_true, reason, message) = match rule.spec.taint.effect.as_str() {
            "None" => (false, "NoEffect", format!("Pods that the effect NoExecute would evict: {affected}")),
            NO_EXECUTE if affected > 0 => (true, "PodsPendingEviction", format!("Pods to evict: {affected}")),
            _ if evicted > 0 => (false, "Completed", format!("Pods evicted since the controller started: {evicted}")),
            _ => (false, "NotStarted", String::new()),
        };
        let observed_generation = Some(rule.metadata.generation);
        let condition = Condition { observed_generation, ..Condition::new(IN_PROGRESS, is_true, reason, message) };
        let condition = condition.with_transition_time(&rule.status.conditions, self.clock.now());
        if !rule.status.conditions.contains(&condition) {
            rules.patch(&rule, Patch::strategic(json!({"status": {"conditions": [condition]}})).to_status()).await?;
        }
        Ok(())
    }
}
