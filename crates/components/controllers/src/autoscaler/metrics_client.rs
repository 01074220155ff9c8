//! Reads metrics from the aggregated APIs `metrics.k8s.io`, `custom.metrics.k8s.io` and `external.metrics.k8s.io`.
//!
//! Every amount is in thousandths. An error is the text for a condition and an event.

use std::time::Duration;

use coracle_api::selector::LabelSelector;
use coracle_api::{Quantity, ResourceId, parse_go_duration};
use coracle_client::Client;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};
use serde_json::Value;

use super::replicas::{PodSample, PodSamples};
use super::view::Source;
use crate::discovery::resource_of_kind;

const CUSTOM_GROUP: &str = "/apis/custom.metrics.k8s.io";
const CUSTOM_VERSIONS: [&str; 2] = ["v1beta2", "v1beta1"];
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// Reads the metrics of one namespace.
pub(super) struct MetricsClient<'a> {
    pub(super) client: &'a Client,
    pub(super) namespace: &'a str,
}

fn escape(text: &str) -> PercentEncode<'_> {
    utf8_percent_encode(text, ESCAPED)
}

fn millis(quantity: &Value) -> Option<i64> {
    let parsed = match quantity {
        Value::String(text) => text.parse::<Quantity>(),
        number => number.to_string().parse(),
    };
    parsed.ok().map(Quantity::millis)
}

fn value_of(item: &Value) -> Result<i64, String> {
    millis(&item["value"]).ok_or_else(|| format!("the metric's value {} is not a quantity", item["value"]))
}

fn metric_selector(source: &Source) -> String {
    let selector = serde_json::from_value::<LabelSelector>(source.metric["selector"].clone());
    selector.map(|selector| selector.to_string()).unwrap_or_default()
}

impl MetricsClient<'_> {
    /// Returns the usage of a resource by each pod, or by the source's container in each pod.
    pub(super) async fn resource(&self, source: &Source, pods: &str) -> Result<PodSamples, String> {
        let mut samples = PodSamples::new();
        for item in self.list("/apis/metrics.k8s.io/v1beta1", "pods", &[("labelSelector", pods)]).await? {
            let pod = item["metadata"]["name"].as_str().unwrap_or_default();
            let containers = item["containers"].as_array().into_iter().flatten();
            let counted = containers.filter(|each| source.container.is_empty() || each["name"] == source.container);
            let amounts: Option<Vec<i64>> = counted.map(|each| millis(&each["usage"][&source.name])).collect();
            let Some(amounts) = amounts.filter(|amounts| !amounts.is_empty()) else { continue };
            let window = item["window"].as_str().and_then(parse_go_duration).and_then(|nanos| nanos.try_into().ok());
            let sample = PodSample {
                value: amounts.into_iter().fold(0, i64::saturating_add),
                timestamp: item["timestamp"].as_str().and_then(|time| time.parse().ok()).unwrap_or_default(),
                window: Duration::from_nanos(window.unwrap_or_default()),
            };
            samples.insert(pod.to_owned(), sample);
        }
        Ok(samples)
    }

    /// Returns a custom metric of each pod.
    pub(super) async fn pods(&self, source: &Source, pods: &str) -> Result<PodSamples, String> {
        let path = format!("pods/*/{}", escape(source.metric_name()));
        let selector = metric_selector(source);
        let query = [("labelSelector", pods), ("metricLabelSelector", &selector)];
        let mut samples = PodSamples::new();
        for item in self.list(&self.custom_version().await?, &path, &query).await? {
            let pod = item["describedObject"]["name"].as_str().unwrap_or_default();
            samples.insert(pod.to_owned(), PodSample { value: value_of(&item)?, ..PodSample::default() });
        }
        Ok(samples)
    }

    /// Returns a custom metric of one object.
    pub(super) async fn object(&self, source: &Source) -> Result<i64, String> {
        let object = &source.described_object;
        let metric = escape(source.metric_name());
        // An autoscaler may read only its own namespace's metrics, whichever namespace it names.
        let path = if object.kind == "Namespace" && ResourceId::split_api_version(&object.api_version).0.is_empty() {
            format!("metrics/{metric}")
        } else {
            let resource = resource_of_kind(self.client, &object.api_version, &object.kind).await;
            let resource = resource.map_err(|error| error.message)?;
            let resource = resource.ok_or_else(|| format!("no matches for kind {:?}", object.kind))?;
            format!("{resource}/{}/{metric}", escape(&object.name))
        };
        let selector = metric_selector(source);
        match &self.list(&self.custom_version().await?, &path, &[("metricLabelSelector", &selector)]).await?[..] {
            [item] => value_of(item),
            several => Err(format!("the custom metrics API gave {} values for one object", several.len())),
        }
    }

    /// Returns the sum of an external metric's series.
    pub(super) async fn external(&self, source: &Source) -> Result<i64, String> {
        let path = escape(source.metric_name()).to_string();
        let selector = metric_selector(source);
        let items = self.list("/apis/external.metrics.k8s.io/v1beta1", &path, &[("labelSelector", &selector)]).await?;
        items.iter().try_fold(0, |sum: i64, item| Ok(sum.saturating_add(value_of(item)?)))
    }

    /// Returns the path of the custom metrics API, in the most preferred version that this client can read.
    async fn custom_version(&self) -> Result<String, String> {
        let group = self.client.get_path(CUSTOM_GROUP).await;
        let group = group.map_err(|error| format!("no custom metrics API is registered: {error}"))?;
        let mut versions = group["versions"].as_array().into_iter().flatten().flat_map(|each| each["version"].as_str());
        let version = versions.find(|version| CUSTOM_VERSIONS.contains(version));
        Ok(format!("{CUSTOM_GROUP}/{}", version.ok_or("the custom metrics API has no known version")?))
    }

    /// Returns the items of a list in this namespace. There is at least one.
    async fn list(&self, api: &str, path: &str, query: &[(&str, &str)]) -> Result<Vec<Value>, String> {
        let given = query.iter().filter(|(_, value)| !value.is_empty());
        let query: Vec<String> = given.map(|(name, value)| format!("{name}={}", escape(value))).collect();
        let url = format!("{api}/namespaces/{}/{path}?{}", self.namespace, query.join("&"));
        let name = api.trim_start_matches("/apis/");
        let list = self.client.get_path(url.trim_end_matches('?')).await;
        let mut list = list.map_err(|error| format!("unable to fetch metrics from {name}: {error}"))?;
        match list.get_mut("items").map(Value::take) {
            Some(Value::Array(items)) if !items.is_empty() => Ok(items),
            _ => Err(format!("no metrics returned from {name}")),
        }
    }
}
