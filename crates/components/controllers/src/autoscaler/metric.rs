//! Evaluates one metric of an autoscaler: reads it, and calculates the replicas that it asks for.

use coracle_api::Quantity;
use serde_json::{Value, json};

use super::metrics_client::MetricsClient;
use super::replicas::{Proposal, ReplicaCalculator};
use super::view::{MetricSpec, SourceType};

/// Returns the count that the metric asks for, and its entry in `status.currentMetrics`. `pods` is the target's
/// selector.
pub(super) async fn evaluate(
    MetricSpec { r#type, source }: &MetricSpec,
    client: &MetricsClient<'_>,
    calculator: &ReplicaCalculator<'_>,
    pods: &str,
) -> Result<(i32, Value), String> {
    let target = &source.target;
    // Only an Object metric goes by its target's type. The others take an average value whenever there is one.
    let average = target.average_value.filter(|_| *r#type != SourceType::Object || target.r#type == "AverageValue");
    let average = average.map(Quantity::millis);
    let no_target = "the metric's target has no value of its type";
    let proposal = match r#type {
        SourceType::Resource | SourceType::ContainerResource => {
            let samples = client.resource(source, pods).await?;
            match average {
                Some(average) => calculator.for_average(&samples, source.name == "cpu", average)?,
                None => calculator.for_utilization(&samples, source, target.average_utilization.ok_or(no_target)?)?,
            }
        }
        SourceType::Pods => {
            let samples = client.pods(source, pods).await?;
            calculator.for_average(&samples, false, average.ok_or(no_target)?)?
        }
        SourceType::Object | SourceType::External => {
            let is_object = *r#type == SourceType::Object;
            let value = if is_object { client.object(source).await? } else { client.external(source).await? };
            match average {
                Some(average) => calculator.for_value_per_replica(value, average),
                None => calculator.for_value(value, target.value.ok_or(no_target)?.millis())?,
            }
        }
    };
    let Proposal { replicas, value, utilization } = proposal;
    let is_bytes = source.name == "memory" && value % 1000 == 0;
    let value = if is_bytes { Quantity::from_bytes(value / 1000) } else { Quantity::from_millis(value) };
    let current = match (utilization, average) {
        (Some(percent), _) => json!({"averageValue": value, "averageUtilization": percent}),
        (None, Some(_)) => json!({"averageValue": value}),
        (None, None) => json!({"value": value}),
    };
    let (field, mut status) = match r#type {
        SourceType::Resource => ("resource", json!({"name": source.name})),
        SourceType::ContainerResource => {
            ("containerResource", json!({"name": source.name, "container": source.container}))
        }
        SourceType::Pods => ("pods", json!({"metric": source.metric})),
        SourceType::Object => ("object", json!({"metric": source.metric, "describedObject": source.described_object})),
        SourceType::External => ("external", json!({"metric": source.metric})),
    };
    status["current"] = current;
    Ok((replicas, json!({"type": r#type, field: status})))
}
