//! The ConfigMaps and Secrets that a pod draws on.

use serde::Deserialize;

/// A ConfigMap or a Secret: one key of it, the keys in `items`, or else all of it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Source {
    #[serde(alias = "secretName")]
    pub name: String,
    pub key: Option<String>,
    pub items: Vec<SourceItem>,
    pub optional: bool,
}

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

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EnvVar {
    pub value_from: AnySource,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Projected {
    /// The server writes null for none.
    pub sources: Option<Vec<AnySource>>,
}
