//! The credentials of nodes: given by a join, and good while the Secret `node-credential-NAME` has their id.

use coracle_api::{ObjectKey, Result, Status, names};
use coracle_json::json;
use serde::{Deserialize, Serialize};

use super::bearer::Proof;
use super::identity::CREDENTIAL_ID;
use super::system_secret::{COLLECTION, NAMESPACE, SECRETS, SystemSecret};
use super::{Access, Action, User, token};
use crate::metadata::Metadata;
use crate::registry::{NODES, Registry, Target, Verb, WriteOptions};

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

impl Access {
    pub(super) fn node_credential(&self, token: &str) -> Option<Proof> {
        let Claims { node, id } = token::verify(&self.token_key, token::NODE, token)?;
        let stored = self.node_secret(&node, &id)?;
        let user = User { extra: [(CREDENTIAL_ID.to_owned(), vec![id])].into(), ..User::node(&node) };
        Some(Proof { grounds: vec![stored.ground], ..Proof::of(user) })
    }

    fn node_secret(&self, node: &str, id: &str) -> Option<SystemSecret> {
        SystemSecret::find(&self.store, &secret_name(node), TYPE).filter(|stored| stored.text("id") == id)
    }

    /// Whether the user is a node whose credential has become void since it was shown.
    pub(crate) fn is_revoked_node(&self, user: &User) -> bool {
        // A node that shows a client certificate has an id too, which is no UUID and has no Secret.
        let id =
            user.extra.get(CREDENTIAL_ID).and_then(|ids| ids.first()).filter(|id| uuid::Uuid::try_parse(id).is_ok());
        user.as_node().zip(id).is_some_and(|(node, id)| self.node_secret(node, id).is_none())
    }
}

impl Registry {
    /// A new token for the node, in place of any earlier one.
    pub(crate) async fn join(&self, caller: &User, node: &str) -> Result<String> {
        let action = |verb| Action { subresource: "join", name: node, ..Action::on(verb, "", "nodes") };
        self.access.require(caller, &action("create"))?;
        if let Some(why) = names::dns_subdomain(node).into_iter().chain(names::label_value(node)).next() {
            return Err(Status::bad_request(format_args!("{node:?} cannot name a node: {why}")));
        }
        // Read before the Node is, so that of two joins at once only one succeeds.
        let key = ObjectKey::new(NAMESPACE, secret_name(node));
        let earlier = self.peek(COLLECTION, &key)?;
        if self.store.get("nodes", &ObjectKey::cluster(node)).is_some()
            && !self.access.allows(caller, &action("update"))
        {
            let mut taken = Status::already_exists(&NODES, node);
            taken.message += ": delete the Node to free its name, or grant `update` on nodes/join to take it over";
            return Err(taken);
        }

        let claims = Claims { node: node.to_owned(), id: uuid::Uuid::new_v4().to_string() };
        let mut secret =
            json!({"metadata": {"name": key.name}, "type": TYPE, "stringData": {"format": FORMAT, "id": claims.id}});
        let options = WriteOptions::own();
        let stored = if let Some(earlier) = earlier {
            secret.set_meta("resourceVersion", earlier.meta("resourceVersion").clone());
            let request = self.own_request(Verb::Update, Target::object(SECRETS, key))?;
            self.update(&request, secret.into(), &options).await.map(drop)
        } else {
            let request = self.own_request(Verb::Create, Target::collection(SECRETS, NAMESPACE))?;
            self.create(&request, secret.into(), &options).await.map(drop)
        };
        stored?;
        tracing::info!(node, by = caller.name, "a node joined");
        Ok(token::sign(&self.access.token_key, token::NODE, &claims))
    }
}
