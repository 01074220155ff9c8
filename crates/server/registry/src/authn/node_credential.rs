//! The credentials that nodes get when they join. One is valid while the Secret `node-credential-NAME` holds its id.

use coracle_api::ObjectKey;
use coracle_json::{Value, json};
use serde::{Deserialize, Serialize};

use super::bearer::VerifiedToken;
use super::system_secret::{NAMESPACE, SystemSecret};
use super::token;
use crate::attributes::{CREDENTIAL_ID, User};
use crate::authn::Authenticator;

const TYPE: &str = "coracle.dev/node-credential";
const FORMAT: &str = "1";

#[derive(Serialize, Deserialize)]
struct Claims {
    node: String,
    id: String,
}

fn secret_name(node: &str) -> String {
    format!("node-credential-{node}")
}

/// Checks a node token's signature, and that its id is the one in the node's Secret.
pub(super) fn verify(authenticator: &Authenticator, token: &str) -> Option<VerifiedToken> {
    let Claims { node, id } = token::verify(&authenticator.token_key, token::NODE, token)?;
    let stored = node_secret(authenticator, &node, &id)?;
    let user = User { extra: [(CREDENTIAL_ID.to_owned(), vec![id])].into(), ..User::node(&node) };
    Some(VerifiedToken { dependencies: vec![stored.dependency], ..VerifiedToken::new(user) })
}

fn node_secret(authenticator: &Authenticator, node: &str, id: &str) -> Option<SystemSecret> {
    SystemSecret::find(&authenticator.reader, &secret_name(node), TYPE).filter(|stored| stored.text("id") == id)
}

/// Whether the user is a node whose credential has been revoked since it authenticated.
pub(crate) fn is_revoked_node(authenticator: &Authenticator, user: &User) -> bool {
    // A node that uses a client certificate also has a credential id, but that id is not a UUID and has no Secret.
    let id = user.extra.get(CREDENTIAL_ID).and_then(|ids| ids.first()).filter(|id| uuid::Uuid::try_parse(id).is_ok());
    user.as_node().zip(id).is_some_and(|(node, id)| node_secret(authenticator, node, id).is_none())
}

/// The key of the Secret that holds the id of a node's credential.
pub(crate) fn secret_key(node: &str) -> ObjectKey {
    ObjectKey::new(NAMESPACE, secret_name(node))
}

/// Generates a token for a node, and the Secret that must be stored for the token to be valid.
pub(crate) fn generate(authenticator: &Authenticator, node: &str) -> (String, Value) {
    let claims = Claims { node: node.to_owned(), id: uuid::Uuid::new_v4().to_string() };
    let secret = json!({"metadata": {"name": secret_name(node)}, "type": TYPE, "stringData": {"format": FORMAT, "id": claims.id}});
    (token::sign(&authenticator.token_key, token::NODE, &claims), secret)
}
