//! Calculates the number of replicas that one metric asks for. Every amount is in thousandths.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use coracle_api::Time;
use coracle_objects::pod::Phase;
use coracle_objects::{Condition, ConditionStatus, Pod};

use super::view::Source;

/// For this long after a pod has started, its CPU usage counts only if it was measured while the pod was ready.
pub(super) const CPU_INITIALIZATION_PERIOD: Duration = Duration::from_secs(300);
/// A pod that became unready this soon after it started has never been ready.
const INITIAL_READINESS_DELAY: Duration = Duration::from_secs(30);

/// One pod's value of a metric, averaged over the `window` that ends at `timestamp`.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct PodSample {
    pub(super) value: i64,
    pub(super) timestamp: Time,
    pub(super) window: Duration,
}

/// Samples by the name of their pod.
pub(super) type PodSamples = HashMap<String, PodSample>;
type Amounts<'a> = HashMap<&'a str, i64>;

/// What one metric asks for, and the value that led to it.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Proposal {
    pub(super) replicas: i32,
    pub(super) value: i64,
    /// The value as a percentage of the pods' requests, if the target is one.
    pub(super) utilization: Option<i64>,
}

/// The state of the target at the time of one sync.
pub(super) struct ReplicaCalculator<'a> {
    /// The pods that the target's selector matches.
    pub(super) pods: &'a [Arc<Pod>],
    pub(super) spec_replicas: i32,
    pub(super) status_replicas: i32,
    pub(super) tolerated_ratios: RangeInclusive<f64>,
    pub(super) now: Time,
}

/// The pods, grouped by what is known of their usage. Failed and terminating pods are in no group.
#[derive(Default)]
struct PodGroups<'a> {
    /// The samples that count. They include those of pods that the cache does not have.
    measured: Amounts<'a>,
    ready_count: usize,
    unready: Vec<&'a str>,
    missing: Vec<&'a str>,
}

fn sum(amounts: impl Iterator<Item = i64>) -> i64 {
    amounts.fold(0, i64::saturating_add)
}

fn average(amounts: &Amounts) -> i64 {
    sum(amounts.values().copied()) / amounts.len().max(1) as i64
}

fn scaled(ratio: f64, count: usize) -> i32 {
    (ratio * count as f64).ceil() as i32
}

/// Returns a pod's request for the source's resource, or the request of the source's container.
fn request(pod: &Pod, source: &Source) -> Result<i64, String> {
    let Source { name, container, .. } = source;
    if let Some(amount) = pod.spec.resources.requests.get(name).filter(|_| container.is_empty()) {
        return Ok(amount.millis());
    }
    let sidecars = pod.spec.init_containers.iter().filter(|each| each.is_sidecar());
    let mut total: i64 = 0;
    for each in pod.spec.containers.iter().chain(sidecars) {
        if container.is_empty() || each.name == *container {
            let missing =
                || format!("missing request for {name} in container {} of Pod {}", each.name, pod.metadata.name);
            total = total.saturating_add(each.resources.requests.get(name).ok_or_else(missing)?.millis());
        }
    }
    Ok(total)
}

impl ReplicaCalculator<'_> {
    /// For a resource's usage, against a `target` percentage of the requests.
    pub(super) fn for_utilization(
        &self,
        samples: &PodSamples,
        source: &Source,
        target: i64,
    ) -> Result<Proposal, String> {
        let mut groups = self.group(samples, source.name == "cpu")?;
        let mut requests = Amounts::new();
        for pod in self.pods {
            requests.insert(&pod.metadata.name, request(pod, source)?);
        }
        groups.measured.retain(|pod, _| requests.contains_key(pod));
        let requested = |pod: &str| requests.get(pod).copied().unwrap_or_default();
        let percentage = |usage: &Amounts| {
            sum(usage.values().copied()).saturating_mul(100).checked_div(sum(usage.keys().map(|pod| requested(pod))))
        };
        let utilization = percentage(&groups.measured).ok_or("none of the measured pods requests the resource")?;
        let value = average(&groups.measured);
        let ratio = |usage: &Amounts| percentage(usage).unwrap_or_default() as f64 / target as f64;
        let replicas = self.replicas_for(groups, &ratio, &|pod| requested(pod).saturating_mul(target.max(100)) / 100);
        Ok(Proposal { replicas, value, utilization: Some(utilization) })
    }

    /// For a metric of each pod, against a `target` for their average.
    pub(super) fn for_average(&self, samples: &PodSamples, is_cpu: bool, target: i64) -> Result<Proposal, String> {
        let groups = self.group(samples, is_cpu)?;
        let value = average(&groups.measured);
        let replicas = self.replicas_for(groups, &|usage| average(usage) as f64 / target as f64, &|_| target);
        Ok(Proposal { replicas, value, utilization: None })
    }

    /// For a single value, against a `target` for that value.
    pub(super) fn for_value(&self, value: i64, target: i64) -> Result<Proposal, String> {
        let ratio = value as f64 / target as f64;
        let replicas = if self.spec_replicas == 0 {
            scaled(ratio, 1)
        } else if self.is_tolerated(ratio) {
            self.spec_replicas
        } else {
            let pods = self.selected_pods()?.iter();
            scaled(ratio, pods.filter(|pod| pod.status.phase == Phase::Running && pod.is_ready()).count())
        };
        Ok(Proposal { replicas, value, utilization: None })
    }

    /// For a single value, against a `target` for each replica's share of it.
    pub(super) fn for_value_per_replica(&self, value: i64, target: i64) -> Proposal {
        let count = f64::from(self.status_replicas);
        let is_tolerated = self.is_tolerated(value as f64 / (target as f64 * count));
        let replicas = if is_tolerated { self.status_replicas } else { scaled(value as f64 / target as f64, 1) };
        Proposal { replicas, value: (value as f64 / count.max(1.0)).ceil() as i64, utilization: None }
    }

    fn is_tolerated(&self, ratio: f64) -> bool {
        self.tolerated_ratios.contains(&ratio)
    }

    fn selected_pods(&self) -> Result<&[Arc<Pod>], String> {
        Some(self.pods).filter(|pods| !pods.is_empty()).ok_or_else(|| "no pods match the target's selector".to_owned())
    }

    fn group<'a>(&'a self, samples: &'a PodSamples, is_cpu: bool) -> Result<PodGroups<'a>, String> {
        let measured = samples.iter().map(|(pod, sample)| (pod.as_str(), sample.value)).collect();
        let mut groups = PodGroups { measured, ..PodGroups::default() };
        for pod in self.selected_pods()? {
            let name = pod.metadata.name.as_str();
            match samples.get(name) {
                _ if pod.metadata.is_deleting() || pod.status.phase == Phase::Failed => {}
                _ if pod.status.phase == Phase::Pending => groups.unready.push(name),
                None => groups.missing.push(name),
                Some(sample) if is_cpu && self.is_starting(pod, sample) => groups.unready.push(name),
                Some(_) => {
                    groups.ready_count += 1;
                    continue;
                }
            }
            groups.measured.remove(name);
        }
        if groups.measured.is_empty() {
            return Err("did not receive metrics for any of the target's pods, which may be unready".to_owned());
        }
        Ok(groups)
    }

    /// Whether the sample may show the CPU that the pod needed to start, which says nothing about its load.
    fn is_starting(&self, pod: &Pod, sample: &PodSample) -> bool {
        let (Some(ready), Some(started)) = (Condition::find(&pod.status.conditions, "Ready"), pod.status.start_time)
        else {
            return true;
        };
        let is_unready = ready.status == ConditionStatus::False;
        let changed = ready.last_transition_time.unwrap_or_default();
        if self.now < started + CPU_INITIALIZATION_PERIOD {
            is_unready || sample.timestamp < changed + sample.window
        } else {
            is_unready && changed < started + INITIAL_READINESS_DELAY
        }
    }

    /// Turns the pods' usage into a replica count. A pod without a usable sample is assumed to resist the change: it
    /// is idle if the others ask for more replicas, and uses `busy_usage` if they ask for fewer.
    fn replicas_for(
        &self,
        groups: PodGroups,
        ratio_of: &dyn Fn(&Amounts) -> f64,
        busy_usage: &dyn Fn(&str) -> i64,
    ) -> i32 {
        let PodGroups { measured: mut usage, ready_count, unready, missing } = groups;
        let current = self.spec_replicas;
        let ratio = ratio_of(&usage);
        let counts_unready = ratio > 1.0 && !unready.is_empty();
        if missing.is_empty() && !counts_unready {
            return if self.is_tolerated(ratio) { current } else { scaled(ratio, ready_count) };
        }
        if ratio > 1.0 {
            usage.extend(missing.into_iter().chain(unready).map(|pod| (pod, 0)));
        } else if ratio < 1.0 {
            usage.extend(missing.into_iter().map(|pod| (pod, busy_usage(pod))));
        }
        let adjusted = ratio_of(&usage);
        let replicas = scaled(adjusted, usage.len());
        let has_turned = (ratio > 1.0) != (adjusted > 1.0) || (adjusted > 1.0) != (replicas > current);
        if has_turned || self.is_tolerated(adjusted) { current } else { replicas }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{at, view};

    fn pod(spec: serde_json::Value, is_ready: bool, changed: Time) -> Pod {
        let ready =
            json!({"type": "Ready", "status": if is_ready { "True" } else { "False" }, "lastTransitionTime": changed});
        view(
            json!({"spec": spec, "status": {"phase": "Running", "startTime": at(0), "conditions": [ready]}}),
            json!({}),
        )
    }

    #[test]
    fn cpu_usage_counts_once_the_pod_has_finished_starting() {
        for (is_ready, changed, now, is_starting) in [
            (true, 10, 20, true),
            (true, 10, 25, false),
            (false, 100, 200, true),
            (false, 100, 400, false),
            (false, 10, 400, true),
        ] {
            let calculator = ReplicaCalculator {
                pods: &[],
                spec_replicas: 1,
                status_replicas: 1,
                tolerated_ratios: 0.9..=1.1,
                now: at(now),
            };
            let sample = PodSample { value: 1, timestamp: at(now), window: Duration::from_secs(15) };
            let pod = pod(json!({}), is_ready, at(changed));
            assert_eq!(calculator.is_starting(&pod, &sample), is_starting, "{is_ready} {changed} {now}");
        }
    }

    #[test]
    fn a_request_includes_sidecars_unless_the_pod_has_its_own() {
        let container = |name: &str, policy: Option<&str>| json!({"name": name, "restartPolicy": policy, "resources": {"requests": {"cpu": "100m"}}});
        let inits = [container("init", None), container("side", Some("Always"))];
        let mut spec = json!({"containers": [container("app", None)], "initContainers": inits});
        let cpu = |container: &str| Source { name: "cpu".into(), container: container.into(), ..Source::default() };
        assert_eq!(request(&pod(spec.clone(), true, at(0)), &cpu("")), Ok(200));
        spec["resources"] = json!({"requests": {"cpu": "1"}});
        assert_eq!(["", "side"].map(|name| request(&pod(spec.clone(), true, at(0)), &cpu(name))), [Ok(1000), Ok(100)]);
    }
}
