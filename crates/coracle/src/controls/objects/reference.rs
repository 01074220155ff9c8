//! Naming objects as kubectl does.

use clap::Parser;
use coracle_api::{ObjectKey, ResourceId};
use coracle_client::{Client, RawObject, ResourceInfo, Selection};
use coracle_proto::v1::HasExistedRequest;
use coracle_proto::v1::server_control_client::ServerControlClient;
use serde_json::{Value, json};
use tonic::Code;

use crate::{Controls, Error, Result};

const NAMESPACES: ResourceId = ResourceId::of("", "v1", "namespaces");

#[derive(Parser)]
#[command(no_binary_name = true, disable_help_flag = true)]
struct Words {
    kind: String,
    name: Option<String>,
    #[arg(short, long, default_value = "default")]
    namespace: String,
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    #[arg(short = 'l', long)]
    selector: Option<String>,
}

/// One object, or a selection of one kind's.
pub(super) struct Reference {
    pub(super) resource: ResourceId,
    pub(super) selection: Selection,
    name: Option<String>,
}

impl Reference {
    pub(super) async fn resolve(client: &Client, text: &str) -> Result<Self> {
        let malformed = || {
            Error::new(format_args!(
                "cannot read the reference {text:?}: expected KIND/NAME [-n NAMESPACE], or KIND [-n NAMESPACE | -A] [-l SELECTOR]"
            ))
        };
        let words = Words::try_parse_from(text.split_whitespace()).map_err(|_| malformed())?;
        let selects = words.all_namespaces || words.selector.is_some();
        let (kind, name) = match (words.kind.split_once('/'), words.name.as_deref()) {
            (None, None) => (&*words.kind, None),
            (None, Some(name)) if !selects => (&*words.kind, Some(name)),
            (Some((kind, name)), None) if !selects && !name.is_empty() && !name.contains('/') => (kind, Some(name)),
            _ => return Err(malformed()),
        };
        let (served, kind) = (client.discover().await?, kind.to_lowercase());
        let found = served.iter().find(|each| answers_to(each, &kind));
        let found = found.ok_or_else(|| Error::new(format_args!("the cluster has no kind {kind:?}")))?;
        let namespace = if found.namespaced && !words.all_namespaces { &*words.namespace } else { "" };
        let mut reference = Self::of(resource_of(found), namespace, name);
        reference.selection.label_selector = words.selector.unwrap_or_default();
        Ok(reference)
    }

    pub(super) fn of(resource: ResourceId, namespace: &str, name: Option<&str>) -> Self {
        let escaped = name.map(|name| name.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\="));
        let field_selector = escaped.map(|name| format!("metadata.name={name}")).unwrap_or_default();
        let selection = Selection { namespace: namespace.to_owned(), field_selector, ..Default::default() };
        Self { resource, selection, name: name.map(str::to_owned) }
    }

    /// `None` for a selection.
    pub(super) fn key(&self) -> Option<ObjectKey> {
        self.name.as_ref().map(|name| ObjectKey::new(&self.selection.namespace, name))
    }

    /// Whether finding nothing may be due to a typo: no object ever had the name or the labels, or no namespace the name.
    pub(super) async fn may_be_mistyped(&self, controls: &Controls) -> Result<bool> {
        if self.name.is_some() || !self.selection.label_selector.is_empty() {
            return Ok(!self.has_existed(controls).await?);
        }
        self.names_unknown_namespace(controls).await
    }

    pub(super) async fn names_unknown_namespace(&self, controls: &Controls) -> Result<bool> {
        let namespace = &self.selection.namespace;
        Ok(!namespace.is_empty() && !Self::of(NAMESPACES, "", Some(namespace)).has_existed(controls).await?)
    }

    async fn has_existed(&self, controls: &Controls) -> Result<bool> {
        let ResourceId { group, version, plural } = self.resource.clone();
        let Selection { namespace, label_selector, field_selector } = self.selection.clone();
        let [group, version, resource] = [group, version, plural].map(String::from);
        let request = HasExistedRequest { group, version, resource, namespace, label_selector, field_selector };
        match ServerControlClient::new(controls.transport()).has_existed(request).await {
            // The server has no controls, or this user may not use them.
            Err(status) if matches!(status.code(), Code::Unimplemented | Code::PermissionDenied) => Ok(true),
            answer => Ok(answer?.into_inner().has_existed),
        }
    }

    pub(super) async fn read(&self, client: &Client) -> Result<Vec<Value>> {
        let objects = client.list(&self.resource, self.selection.clone()).await?;
        Ok(objects.iter().map(RawObject::value).collect::<coracle_api::Result<_>>()?)
    }
}

pub(super) fn list_of(objects: Vec<Value>) -> Value {
    json!({"apiVersion": "v1", "kind": "List", "items": objects})
}

pub(super) fn resource_of(served: &ResourceInfo) -> ResourceId {
    let resource = served.resource.clone().unwrap_or_default();
    ResourceId::new(resource.group, resource.version, resource.plural)
}

/// `kind` is a kind, a plural or a short name, and may go on with `.GROUP` or `.VERSION.GROUP`.
fn answers_to(served: &ResourceInfo, kind: &str) -> bool {
    let (name, qualifier) = kind.split_once('.').unwrap_or((kind, ""));
    let ResourceId { group, version, plural } = resource_of(served);
    (served.kind.eq_ignore_ascii_case(name) || plural == name || served.short_names.iter().any(|short| short == name))
        && (qualifier.is_empty() || qualifier == group || qualifier == format!("{version}.{group}"))
}
