//! Parses a reference to objects, which is written like the arguments of `kubectl get`.

use clap::Parser;
use coracle_api::{ObjectKey, ResourceId};
use coracle_client::{Client, RawObject, ResourceInfo, Selection};
use coracle_proto::v1::HasExistedRequest;
use serde_json::{Value, json};
use tonic::Code;

use crate::connection::Connection;
use crate::error::{Error, Result};

const NAMESPACES: ResourceId = ResourceId::of("", "v1", "namespaces");

#[derive(Parser)]
#[command(no_binary_name = true, disable_help_flag = true)]
struct Arguments {
    kind: String,
    name: Option<String>,
    #[arg(short, long)]
    namespace: Option<String>,
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    #[arg(short = 'l', long)]
    selector: Option<String>,
}

/// One named object, or a selection of objects of one kind.
pub(super) struct Reference {
    pub(super) resource: ResourceId,
    pub(super) selection: Selection,
    name: Option<String>,
}

impl Reference {
    pub(super) async fn resolve(connection: &Connection, text: &str) -> Result<Self> {
        let malformed = || {
            Error::new(format_args!(
                "cannot read the reference {text:?}: expected KIND/NAME [-n NAMESPACE], or KIND [-n NAMESPACE | -A] [-l SELECTOR]"
            ))
        };
        let arguments = Arguments::try_parse_from(text.split_whitespace()).map_err(|_| malformed())?;
        let selects = arguments.all_namespaces || arguments.selector.is_some();
        let (kind, name) = match (arguments.kind.split_once('/'), arguments.name.as_deref()) {
            (None, None) => (&*arguments.kind, None),
            (None, Some(name)) if !selects => (&*arguments.kind, Some(name)),
            (Some((kind, name)), None) if !selects && !name.is_empty() && !name.contains('/') => (kind, Some(name)),
            _ => return Err(malformed()),
        };
        let served = connection.client().discover().await?;
        let kind = kind.to_lowercase();
        let found = served.iter().find(|each| matches_kind(each, &kind));
        let found = found.ok_or_else(|| Error::new(format_args!("the cluster has no kind {kind:?}")))?;
        let namespace = arguments.namespace.as_deref().unwrap_or(connection.namespace());
        let namespace = if found.namespaced && !arguments.all_namespaces { namespace } else { "" };
        let mut reference = Self::of(resource_of(found), namespace, name);
        reference.selection.label_selector = arguments.selector.unwrap_or_default();
        Ok(reference)
    }

    pub(super) fn of(resource: ResourceId, namespace: &str, name: Option<&str>) -> Self {
        let escaped = name.map(|name| name.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\="));
        let field_selector = escaped.map(|name| format!("metadata.name={name}")).unwrap_or_default();
        let selection = Selection { namespace: namespace.to_owned(), field_selector, ..Default::default() };
        Self { resource, selection, name: name.map(str::to_owned) }
    }

    /// The key of the named object, or `None` for a selection.
    pub(super) fn key(&self) -> Option<ObjectKey> {
        self.name.as_ref().map(|name| ObjectKey::new(&self.selection.namespace, name))
    }

    /// Whether an empty result may be due to a typo: the name, the labels or the namespace have never existed.
    pub(super) async fn may_be_mistyped(&self, connection: &Connection) -> Result<bool> {
        if self.name.is_some() || !self.selection.label_selector.is_empty() {
            return Ok(!self.has_existed(connection).await?);
        }
        self.names_unknown_namespace(connection).await
    }

    pub(super) async fn names_unknown_namespace(&self, connection: &Connection) -> Result<bool> {
        let namespace = &self.selection.namespace;
        Ok(!namespace.is_empty() && !Self::of(NAMESPACES, "", Some(namespace)).has_existed(connection).await?)
    }

    async fn has_existed(&self, connection: &Connection) -> Result<bool> {
        let ResourceId { group, version, plural } = self.resource.clone();
        let Selection { namespace, label_selector, field_selector } = self.selection.clone();
        let [group, version, resource] = [group, version, plural].map(String::from);
        let request = HasExistedRequest { group, version, resource, namespace, label_selector, field_selector };
        match connection.server_control().has_existed(request).await {
            // The server has no controls, or this user may not use them.
            Err(status) if matches!(status.code(), Code::Unimplemented | Code::PermissionDenied) => Ok(true),
            response => Ok(response?.into_inner().has_existed),
        }
    }

    pub(super) async fn read(&self, client: &Client) -> Result<Vec<Value>> {
        let objects = client.list(&self.resource, self.selection.clone()).await?;
        Ok(objects.iter().map(RawObject::value).collect::<coracle_api::Result<_>>()?)
    }
}

pub(super) fn never_matched(reference: &str) -> Error {
    Error::new(format_args!("nothing has ever matched {reference}: check its name, its labels and its namespace"))
}

pub(super) fn list_of(objects: Vec<Value>) -> Value {
    json!({"apiVersion": "v1", "kind": "List", "items": objects})
}

pub(super) fn resource_of(served: &ResourceInfo) -> ResourceId {
    let resource = served.resource.clone().unwrap_or_default();
    ResourceId::new(resource.group, resource.version, resource.plural)
}

/// `kind` is a kind, a plural or a short name, optionally followed by `.GROUP` or `.VERSION.GROUP`.
fn matches_kind(served: &ResourceInfo, kind: &str) -> bool {
    let (name, qualifier) = kind.split_once('.').unwrap_or((kind, ""));
    let ResourceId { group, version, plural } = resource_of(served);
    (served.kind.eq_ignore_ascii_case(name) || plural == name || served.short_names.iter().any(|short| short == name))
        && (qualifier.is_empty() || qualifier == group || qualifier == format!("{version}.{group}"))
}
