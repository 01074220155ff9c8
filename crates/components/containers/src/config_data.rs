//! Reads the ConfigMaps and Secrets that a pod names. They are read by name, because a node's identity may not list
//! them.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use coracle_agent::runtime::Rejection;
use coracle_api::{ObjectKey, ResourceId};
use coracle_client::Client;
use serde::Deserialize;

use crate::pod_spec::ConfigReference;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ConfigKind {
    ConfigMap,
    Secret,
}

/// The data fields of a ConfigMap or a Secret, as the API has them.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DataFields {
    data: BTreeMap<String, String>,
    binary_data: BTreeMap<String, String>,
}

/// The decoded values of a ConfigMap or a Secret.
#[derive(Default)]
pub struct ConfigData {
    pub values: BTreeMap<String, Vec<u8>>,
    /// The keys of a ConfigMap's `binaryData`. They can become files, but not environment variables.
    pub binary_keys: Vec<String>,
}

impl ConfigKind {
    /// Returns whichever of the two references is set, with its kind.
    pub fn of<'a>(
        config_map: &'a Option<ConfigReference>,
        secret: &'a Option<ConfigReference>,
    ) -> Option<(Self, &'a ConfigReference)> {
        config_map
            .as_ref()
            .map(|reference| (Self::ConfigMap, reference))
            .or(secret.as_ref().map(|reference| (Self::Secret, reference)))
    }

    pub fn resource(self) -> ResourceId {
        ResourceId::of("", "v1", if self == Self::Secret { "secrets" } else { "configmaps" })
    }

    /// Reads the object. An optional one that is missing counts as empty.
    pub async fn read(
        self,
        client: &Client,
        namespace: &str,
        reference: &ConfigReference,
    ) -> anyhow::Result<ConfigData> {
        let fields: DataFields = match client.get(&self.resource(), &ObjectKey::new(namespace, &reference.name)).await {
            Err(error) if error.is_not_found() && reference.optional => DataFields::default(),
            object => serde_json::from_str(&object?.json)?,
        };
        let mut data =
            ConfigData { binary_keys: fields.binary_data.keys().cloned().collect(), ..ConfigData::default() };
        for (key, value) in fields.data {
            data.values.insert(key, if self == Self::Secret { BASE64_STANDARD.decode(value)? } else { value.into() });
        }
        for (key, value) in fields.binary_data {
            data.values.insert(key, BASE64_STANDARD.decode(value)?);
        }
        Ok(data)
    }
}

impl ConfigData {
    /// Returns the value of a key. A missing key is an error unless the reference is optional.
    pub fn get(&self, key: &str, reference: &ConfigReference) -> Result<Option<&[u8]>, Rejection> {
        match self.values.get(key) {
            None if !reference.optional => Err(Rejection(format!("couldn't find key {key} in {:?}", reference.name))),
            value => Ok(value.map(Vec::as_slice)),
        }
    }
}
