//! A pod's references to ConfigMaps, Secrets and ClusterTrustBundles.

use coracle_api::selector::LabelSelector;
use serde::Deserialize;

/// A reference to a ConfigMap or a Secret. It selects `key`, or the keys in `items`, or else the whole object.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Source {
    #[serde(alias = "secretName")]
    pub name: String,
    pub key: Option<String>,
    pub items: Vec<SourceItem>,
    pub optional: bool,
}

/// A `KeyToPath`: one key that a volume selects.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SourceItem {
    pub key: String,
}

/// An entry of `envFrom`, or a variable's `valueFrom`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AnySource {
    #[serde(alias = "configMapRef", alias = "configMapKeyRef")]
    pub config_map: Option<Box<Source>>,
    #[serde(alias = "secretRef", alias = "secretKeyRef")]
    pub secret: Option<Box<Source>>,
    pub file_key_ref: Option<Box<FileKeySelector>>,
}

/// A `FileKeySelector`: a variable that is read from a file in a volume.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FileKeySelector {
    pub volume_name: String,
    pub optional: bool,
}

/// An environment variable, reduced to the ConfigMap, Secret or file that it may refer to.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EnvVar {
    pub value_from: AnySource,
}

/// A `ProjectedVolumeSource`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Projected {
    /// The server writes null if there are no sources.
    pub sources: Option<Vec<Projection>>,
}

/// A `VolumeProjection`: one part of a projected volume.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Projection {
    pub config_map: Option<Box<Source>>,
    pub secret: Option<Box<Source>>,
    pub cluster_trust_bundle: Option<Box<TrustBundleProjection>>,
    pub pod_certificate: Option<PodCertificateProjection>,
}

/// A `ClusterTrustBundleProjection`. It selects one bundle by name, or a signer's bundles by their labels.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TrustBundleProjection {
    pub name: Option<String>,
    pub signer_name: String,
    /// Without a selector, none of the signer's bundles is selected.
    pub label_selector: Option<LabelSelector>,
    pub optional: bool,
    pub path: String,
}

/// A `PodCertificateProjection`, of which only the presence matters.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct PodCertificateProjection {}
