//! A pod's references to ConfigMaps and Secrets.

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

/// An entry of `envFrom`, a variable's `valueFrom`, or a part of a projected volume.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AnySource {
    #[serde(alias = "configMapRef", alias = "configMapKeyRef")]
    pub config_map: Option<Box<Source>>,
    #[serde(alias = "secretRef", alias = "secretKeyRef")]
    pub secret: Option<Box<Source>>,
}

/// An environment variable, reduced to the ConfigMap or Secret that it may refer to.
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
    pub sources: Option<Vec<AnySource>>,
}
