//! Writes the object of one manifest. As with kubectl, an unknown field is an error.

use coracle_api::ObjectKey;
use coracle_client::ResourceInfo;
use coracle_proto::v1::{CreateRequest, FieldValidation, PatchRequest, PatchType, WriteOptions};
use serde_json::Value;

use crate::connection::{Connection, FIELD_MANAGER};

pub(super) struct Writer<'a> {
    pub(super) connection: &'a Connection,
    pub(super) kind: &'a ResourceInfo,
    pub(super) key: ObjectKey,
}

impl Writer<'_> {
    pub(super) async fn create(&self, object: &Value) -> tonic::Result<()> {
        let request = CreateRequest {
            resource: self.kind.resource.clone(),
            namespace: self.key.namespace.clone(),
            json: object.to_string(),
            options: options(),
            ..Default::default()
        };
        self.connection.api().create(request).await.map(drop)
    }

    /// Returns the patched object. An apply is forced.
    pub(super) async fn patch(&self, patch_type: PatchType, patch: &Value) -> tonic::Result<Value> {
        let request = PatchRequest {
            resource: self.kind.resource.clone(),
            namespace: self.key.namespace.clone(),
            name: self.key.name.clone(),
            subresource: String::new(),
            r#type: patch_type.into(),
            json: patch.to_string(),
            options: options(),
            force: patch_type == PatchType::Apply,
        };
        let patched = self.connection.api().patch(request).await?.into_inner().object.unwrap_or_default();
        Ok(serde_json::from_str(&patched.json).unwrap_or_default())
    }
}

fn options() -> Option<WriteOptions> {
    let field_validation = FieldValidation::Strict.into();
    Some(WriteOptions { field_manager: FIELD_MANAGER.to_owned(), field_validation, ..Default::default() })
}
