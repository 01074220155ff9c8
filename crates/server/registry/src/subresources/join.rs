//! `nodes/join`, by which an agent gets a credential for its own node. Only gRPC has it.

use coracle_api::{ObjectKey, Result, Status, names};

use crate::attributes::{Target, User, Verb, WriteOptions};
use crate::authn::node_credential;
use crate::authz::AuthorizerAttributes;
use crate::object::Metadata;
use crate::request::{Request, decode};
use crate::resources::{NODES, SECRETS};
use crate::verbs::{Pipeline, UpdateInput, create, update};

/// Returns a new token for the node, which replaces any earlier one.
pub(crate) async fn join(pipeline: &Pipeline, caller: &User, node: &str) -> Result<String> {
    let action =
        |verb| AuthorizerAttributes { subresource: "join", name: node, ..AuthorizerAttributes::new(verb, "", "nodes") };
    pipeline.authorizer.require(caller, &action("create"))?;
    if let Some(why) = names::dns_subdomain(node).into_iter().chain(names::label_value(node)).next() {
        return Err(Status::bad_request(format_args!("{node:?} cannot name a node: {why}")));
    }
    // The Secret is read before the Node, so that only one of two concurrent joins succeeds.
    let reader = pipeline.storage.reader();
    let key = node_credential::secret_key(node);
    let earlier = reader.get(&SECRETS.plural, &key);
    let is_taken = reader.get(&NODES.plural, &ObjectKey::cluster(node)).is_some();
    if is_taken && !pipeline.authorizer.allows(caller, &action("update")) {
        let mut taken = Status::already_exists(&NODES, node);
        taken.message += ": delete the Node to free its name, or grant `update` on nodes/join to take it over";
        return Err(taken);
    }

    let (token, mut secret) = node_credential::generate(&pipeline.authenticator, node);
    let options = WriteOptions::own();
    if let Some(earlier) = earlier {
        secret.set_meta("resourceVersion", earlier.revision.to_string());
        let request = Request::internal(&pipeline.catalog, Verb::Update, Target::object(SECRETS, key))?;
        let edit = UpdateInput::Replace(decode::body(&request, secret.into(), &options)?);
        update::update(pipeline, &request, &edit, &options).await?;
    } else {
        let request = Request::internal(&pipeline.catalog, Verb::Create, Target::collection(SECRETS, &key.namespace))?;
        create::create(pipeline, &request, decode::body(&request, secret.into(), &options)?, &options).await?;
    }
    tracing::info!(node, by = caller.name, "a node joined");
    Ok(token)
}
