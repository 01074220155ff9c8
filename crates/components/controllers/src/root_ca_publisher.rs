//! Publishes the cluster's certificate authority in the ConfigMap `kube-root-ca.crt` of every namespace.

use coracle_api::Labels;
use coracle_objects::{ObjectMeta, resource};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::namespace_defaults::ensure_in_every_namespace;
use crate::setup::Setup;

const DESCRIPTION: &str = "kubernetes.io/description";
const PURPOSE: &str = "The certificate authority with which pods can verify the API server.";

#[derive(Default, Deserialize)]
#[serde(default)]
struct ConfigMap {
    metadata: ObjectMeta,
    data: Labels,
}

resource!(ConfigMap, "", "v1", "configmaps");

pub(crate) async fn run(setup: &Setup) {
    let object = json!({"metadata": {"annotations": {DESCRIPTION: PURPOSE}}, "data": {"ca.crt": setup.root_ca}});
    ensure_in_every_namespace(setup, "kube-root-ca.crt", object, |found| repair_root_ca(found, &setup.root_ca)).await;
}

/// Returns the patch that restores a ConfigMap which someone has changed, or `None` if it is intact.
fn repair_root_ca(found: &ConfigMap, root_ca: &str) -> Option<Value> {
    let is_described = found.metadata.annotations.get(DESCRIPTION).is_some_and(|text| !text.is_empty());
    if is_described && found.data.iter().map(|(key, value)| (&**key, &**value)).eq([("ca.crt", root_ca)]) {
        return None;
    }
    let mut data: Value = found.data.keys().map(|key| (key.clone(), Value::Null)).collect();
    data["ca.crt"] = root_ca.into();
    Some(json!({"metadata": {"annotations": {DESCRIPTION: PURPOSE}}, "data": data}))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::view;

    #[test]
    fn anything_but_the_authority_itself_is_repaired() {
        let intact = json!({"metadata": {"annotations": {DESCRIPTION: "mine"}}, "data": {"ca.crt": "pem"}});
        for (change, data) in [
            (json!({}), None),
            (json!({"data": {"ca.crt": "old"}}), Some(json!({"ca.crt": "pem"}))),
            (json!({"data": {"extra": "1"}}), Some(json!({"ca.crt": "pem", "extra": null}))),
            (json!({"metadata": {"annotations": null}}), Some(json!({"ca.crt": "pem"}))),
        ] {
            assert_eq!(repair_root_ca(&view(intact.clone(), change), "pem").map(|patch| patch["data"].clone()), data);
        }
    }
}
