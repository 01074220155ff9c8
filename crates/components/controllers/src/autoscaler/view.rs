//! The fields of a HorizontalPodAutoscaler that its controller reads and writes.

use std::ops::RangeInclusive;

use coracle_api::selector::LabelSelector;
use coracle_api::{Quantity, Time};
use coracle_objects::{Condition, ObjectMeta, resource};
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct HorizontalPodAutoscaler {
    pub(super) metadata: ObjectMeta,
    pub(super) spec: Spec,
    pub(super) status: Status,
}

resource!(HorizontalPodAutoscaler, "autoscaling", "v2", "horizontalpodautoscalers");

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spec {
    pub(super) scale_target_ref: CrossVersionReference,
    pub(super) min_replicas: i32,
    pub(super) max_replicas: i32,
    pub(super) metrics: Vec<MetricSpec>,
    pub(super) behavior: Option<Behavior>,
}

impl Spec {
    /// Returns the ratios of a metric to its target that cause no scaling. `default` is the tolerance of a direction
    /// that has none of its own.
    pub(super) fn tolerated_ratios(&self, default: f64) -> RangeInclusive<f64> {
        let tolerance = |rules: Option<&ScalingRules>| {
            let own = rules.and_then(|rules| rules.tolerance);
            own.map_or(default, |tolerance| Quantity::approximate_text(&tolerance.to_string()))
        };
        let behavior = self.behavior.as_ref();
        1.0 - tolerance(behavior.map(|it| &it.scale_down))..=1.0 + tolerance(behavior.map(|it| &it.scale_up))
    }

    /// Returns whether some metric can be read while the target has no pods.
    pub(super) fn has_metric_without_pods(&self) -> bool {
        self.metrics.iter().any(|metric| matches!(metric.r#type, SourceType::Object | SourceType::External))
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct CrossVersionReference {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) api_version: String,
    pub(super) kind: String,
    pub(super) name: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum SourceType {
    #[default]
    Resource,
    ContainerResource,
    Pods,
    Object,
    External,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct MetricSpec {
    pub(super) r#type: SourceType,
    /// Validation allows only the one field that belongs to the type.
    #[serde(rename = "resource", alias = "containerResource", alias = "pods", alias = "object", alias = "external")]
    pub(super) source: Source,
}

/// The fields of all five types of source.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Source {
    /// The name of a resource, such as `cpu`.
    pub(super) name: String,
    pub(super) container: String,
    pub(super) described_object: CrossVersionReference,
    /// The name and the selector of a custom or external metric. The status repeats them.
    pub(super) metric: Value,
    pub(super) target: Target,
}

impl Source {
    pub(super) fn metric_name(&self) -> &str {
        self.metric["name"].as_str().unwrap_or(&self.name)
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Target {
    pub(super) r#type: String,
    pub(super) value: Option<Quantity>,
    pub(super) average_value: Option<Quantity>,
    pub(super) average_utilization: Option<i64>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Behavior {
    pub(super) scale_up: ScalingRules,
    pub(super) scale_down: ScalingRules,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ScalingRules {
    pub(super) stabilization_window_seconds: Option<u32>,
    pub(super) select_policy: String,
    pub(super) policies: Vec<ScalingPolicy>,
    pub(super) tolerance: Option<Quantity>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ScalingPolicy {
    pub(super) r#type: String,
    pub(super) value: i32,
    pub(super) period_seconds: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Status {
    pub(super) last_scale_time: Option<Time>,
    pub(super) current_replicas: i32,
    pub(super) desired_replicas: i32,
    /// The server writes an empty list as null.
    pub(super) current_metrics: Option<Vec<Value>>,
    pub(super) conditions: Vec<Condition>,
}

/// The fields of the target's `scale` subresource.
#[derive(Debug)]
pub(super) struct Scale {
    pub(super) spec_replicas: i32,
    pub(super) status_replicas: i32,
    pub(super) selector: LabelSelector,
    /// The selector as the target wrote it, which a metrics server gets. Printed again, `a=b` would be `a in (b)`.
    pub(super) selector_text: String,
}

impl Scale {
    pub(super) fn parse(scale: &Value) -> Result<Self, String> {
        let text = scale["status"]["selector"].as_str().unwrap_or_default();
        let count = |part: &str| scale[part]["replicas"].as_i64().and_then(|count| count.try_into().ok());
        Ok(Self {
            spec_replicas: count("spec").unwrap_or_default(),
            status_replicas: count("status").unwrap_or_default(),
            selector: text.parse().map_err(|error| format!("the target's selector is invalid: {error}"))?,
            selector_text: text.to_owned(),
        })
    }
}
