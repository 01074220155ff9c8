//! Measures the CPU and the memory that a container uses, as the kubelet reports them.

use anyhow::Context;
use bollard::models::{ContainerCpuStats, ContainerStatsResponse};
use bollard::query_parameters::StatsOptions;
use coracle_agent::runtime::Usage;
use coracle_api::Time;
use futures::TryStreamExt;

use crate::engine::{Engine, error_message};

/// Measures the running container with this Docker ID. Docker answers after two samples, a second apart.
pub(crate) async fn measure(engine: &Engine, id: &str) -> anyhow::Result<Usage> {
    let mut samples = std::pin::pin!(engine.api.stats(id, Some(StatsOptions { stream: false, one_shot: false })));
    let stats = samples.try_next().await.map_err(error_message)?;
    stats.and_then(from_stats).context("Docker has no figures for the container")
}

fn from_stats(stats: ContainerStatsResponse) -> Option<Usage> {
    let time = |text: Option<String>| text?.parse::<Time>().ok().filter(|time| *time > Time::default());
    let nanoseconds = |cpu: Option<ContainerCpuStats>| cpu?.cpu_usage?.total_usage;
    let window = time(stats.read)?.since(time(stats.preread)?);
    let used = nanoseconds(stats.cpu_stats)?.saturating_sub(nanoseconds(stats.precpu_stats)?);
    let memory = stats.memory_stats?;
    // The working set leaves out the files that the kernel can drop. Their counter has one name in each cgroup version.
    let counters = memory.stats.unwrap_or_default();
    let inactive = counters.get("total_inactive_file").or(counters.get("inactive_file")).copied().unwrap_or(0);
    Some(Usage {
        cpu_nanocores: (u128::from(used) * 1_000_000_000).checked_div(window.as_nanos())?.try_into().ok()?,
        memory_bytes: memory.usage?.saturating_sub(inactive),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::parse;

    #[test]
    fn cpu_is_a_rate_and_memory_leaves_out_inactive_files() {
        let stats = |preread| {
            from_stats(parse(json!({
                "preread": preread,
                "read": "2026-01-01T00:00:02.5Z",
                "precpu_stats": {"cpu_usage": {"total_usage": 1_000_000_000}},
                "cpu_stats": {"cpu_usage": {"total_usage": 1_500_000_000}},
                "memory_stats": {"usage": 900, "stats": {"total_inactive_file": 200, "inactive_file": 1}},
            })))
        };
        assert_eq!(stats("2026-01-01T00:00:00.5Z"), Some(Usage { cpu_nanocores: 250_000_000, memory_bytes: 700 }));
        assert_eq!(stats("0001-01-01T00:00:00Z"), None);
    }
}
