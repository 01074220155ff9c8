//! Reading the ConfigMaps and Secrets that a pod names, one at a time, as a node's identity allows.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use coracle_api::{ObjectKey, ResourceId};
use coracle_client::Client;
use serde::Deserialize;

use crate::pod_spec::Reference;
use coracle_agent::runtime::Refusal;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    ConfigMap,
    Secret,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Stored {
    data: BTreeMap<String, String>,
    binary_data: BTreeMap<String, String>,
}

#[derive(Default)]
pub(crate) struct Data {
    pub(crate) values: BTreeMap<String, Vec<u8>>,
    /// The keys of a ConfigMap's `binaryData`, which files may have and variables may not.
    pub(crate) binary: Vec<String>,
}

impl Kind {
    /// Whichever of the two is set.
    pub(crate) fn of<'a>(map: &'a Option<Reference>, secret: &'a Option<Reference>) -> Option<(Self, &'a Reference)> {
        map.as_ref().map(|it| (Self::ConfigMap, it)).or(secret.as_ref().map(|it| (Self::Secret, it)))
    }

    pub(crate) fn resource(self) -> ResourceId {
        ResourceId::of("", "v1", if self == Self::Secret { "secrets" } else { "configmaps" })
    }

    /// An optional one that is missing is empty.
    pub(crate) async fn read(self, client: &Client, namespace: &str, from: &Reference) -> anyhow::Result<Data> {
        let stored: Stored = match client.get(&self.resource(), &ObjectKey::new(namespace, &from.name)).await {
            Err(error) if error.is_not_found() && from.optional => Stored::default(),
            object => serde_json::from_str(&object?.json)?,
        };
        let mut data = Data { binary: stored.binary_data.keys().cloned().collect(), ..Data::default() };
        for (key, value) in stored.data {
            data.values.insert(key, if self == Self::Secret { BASE64_STANDARD.decode(value)? } else { value.into() });
        }
        for (key, value) in stored.binary_data {
            data.values.insert(key, BASE64_STANDARD.decode(value)?);
        }
        Ok(data)
    }
}

impl Data {
    pub(crate) fn get(&self, key: &str, from: &Reference) -> Result<Option<&[u8]>, Refusal> {
        match self.values.get(key) {
            None if !from.optional => Err(Refusal(format!("couldn't find key {key} in {:?}", from.name))),
            value => Ok(value.map(Vec::as_slice)),
        }
    }
}
