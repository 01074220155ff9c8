//! Creates a PodCertificateRequest, and reads its signer's answer.

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine};
use coracle_api::{ObjectKey, ResourceId, Time, Version};
use coracle_objects::{Pod, Resource, View};
use pem::{EncodeConfig, LineEnding, Pem};
use serde_json::{Value, json};

use super::key::PrivateKey;
use crate::agent::Agent;
use crate::pod_certificates::ProjectionKey;

pub(super) const RESOURCE: ResourceId = ResourceId::of("certificates.k8s.io", "v1beta1", "podcertificaterequests");
const SERVICE_ACCOUNTS: ResourceId = ResourceId::of("", "v1", "serviceaccounts");

/// What a signer has decided.
pub(super) enum Answer {
    Issued {
        chain: String,
        refresh_at: Time,
        not_after: Time,
    },
    /// `outcome` is `Denied` or `Failed`.
    Refused {
        outcome: String,
        detail: String,
    },
}

fn to_pem(tag: &str, der: &[u8]) -> String {
    pem::encode_config(&Pem::new(tag, der), EncodeConfig::new().set_line_ending(LineEnding::LF))
}

/// Generates a key and asks for its certificate. Returns the name of the request, and the key in PEM.
pub(super) async fn create(agent: &Agent, pod: &Pod, projection: &ProjectionKey) -> anyhow::Result<(String, String)> {
    // The cached pod has neither the projection's fields nor the service account.
    let stored = agent.client.get(&Pod::RESOURCE, &pod.key()).await?.value()?;
    let mut volumes = stored["spec"]["volumes"].as_array().into_iter().flatten();
    let volume = volumes.find(|volume| volume["name"] == *projection.volume).context("the pod was replaced")?;
    let source = &volume["projected"]["sources"][projection.index]["podCertificate"];
    let account_name = stored["spec"]["serviceAccountName"].as_str().context("the pod has no service account")?;
    let namespace = &pod.metadata.namespace;
    let account = agent.client.get(&SERVICE_ACCOUNTS, &ObjectKey::new(namespace, account_name)).await?;
    let node = agent.node().context("the node is not registered")?;

    let key_type = source["keyType"].as_str().unwrap_or_default().to_owned();
    let key = tokio::task::spawn_blocking(move || PrivateKey::generate(&key_type)).await??;
    let mut spec = json!({
        "signerName": source["signerName"],
        "podName": pod.metadata.name,
        "podUID": pod.metadata.uid,
        "serviceAccountName": account_name,
        "serviceAccountUID": account.uid,
        "nodeName": node.metadata.name,
        "nodeUID": node.metadata.uid,
        "maxExpirationSeconds": source["maxExpirationSeconds"],
        "unverifiedUserAnnotations": source["userAnnotations"],
    });
    if agent.profile.is_at_least(Version::V1_36) {
        spec["stubPKCS10Request"] = BASE64_STANDARD.encode(key.stub_request()?).into();
    } else {
        spec["pkixPublicKey"] = BASE64_STANDARD.encode(&key.public_key_info).into();
        spec["proofOfPossession"] = BASE64_STANDARD.encode(key.prove_possession(&pod.metadata.uid)?).into();
    }
    let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": pod.metadata.name, "uid": pod.metadata.uid});
    let request = json!({"metadata": {"generateName": "req-", "ownerReferences": [owner]}, "spec": spec});
    let created = agent.client.create(&RESOURCE, namespace, &request).await?;
    Ok((created.key.name, to_pem("PRIVATE KEY", &key.pkcs8)))
}

/// Returns `None` while the request has no answer. The API server allows a request only one condition.
pub(super) fn answer(request: &Value) -> Option<Answer> {
    let status = &request["status"];
    let condition = &status["conditions"][0];
    let outcome = condition["type"].as_str()?;
    if outcome != "Issued" {
        let [reason, message] = ["reason", "message"].map(|field| condition[field].as_str().unwrap_or_default());
        return Some(Answer::Refused {
            outcome: outcome.to_owned(),
            detail: format!("reason={reason:?} message={message:?}"),
        });
    }
    let time = |field: &str| status[field].as_str()?.parse().ok();
    // Encoding the blocks again drops their headers, and any text between them.
    let blocks = pem::parse_many(status["certificateChain"].as_str()?).ok()?;
    let chain = blocks.iter().map(|block| to_pem("CERTIFICATE", block.contents())).collect();
    Some(Answer::Issued { chain, refresh_at: time("beginRefreshAt")?, not_after: time("notAfter")? })
}
