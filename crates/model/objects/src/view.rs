//! The traits that typed views implement, and the macro that implements them.

use coracle_api::{ObjectKey, ResourceId};

use serde::Deserialize;

use crate::{ObjectMeta, ObjectReference, OwnerReference};

/// A typed view of an API object, which informers can cache.
pub trait View: Sized + Send + Sync + 'static {
    /// Parses an object. This is not generic over a deserializer, so that each view's parser is compiled only once.
    fn parse(json: &str) -> serde_json::Result<Self>;

    /// Returns the object's metadata.
    fn meta(&self) -> &ObjectMeta;

    /// Returns the object's namespace and name.
    fn key(&self) -> ObjectKey {
        self.meta().key()
    }
}

/// A view of one kind.
pub trait Resource: View {
    const RESOURCE: ResourceId;
    const KIND: &'static str;

    /// Returns a reference to this object, such as an event's `involvedObject` needs.
    fn reference(&self) -> ObjectReference {
        ObjectReference::to(Self::RESOURCE.api_version(), Self::KIND, self.meta())
    }

    /// Returns an owner reference that makes this object the controller of another.
    fn as_controller(&self) -> OwnerReference {
        OwnerReference {
            api_version: Self::RESOURCE.api_version(),
            kind: Self::KIND.to_owned(),
            name: self.meta().name.clone(),
            uid: self.meta().uid.clone(),
            controller: Some(true),
            block_owner_deletion: Some(true),
        }
    }
}

/// Implements [`View`] and [`Resource`] for a struct that has a `metadata` field and is named after its kind. An
/// optional last argument is a function that is applied to each parsed object.
#[macro_export]
macro_rules! resource {
    ($kind:ident, $group:literal, $version:literal, $plural:literal) => {
        $crate::resource!($kind, $group, $version, $plural, std::convert::identity);
    };
    ($kind:ident, $group:literal, $version:literal, $plural:literal, $finish:expr) => {
        impl $crate::View for $kind {
            fn parse(json: &str) -> serde_json::Result<Self> {
                $crate::from_json(json).map($finish)
            }

            fn meta(&self) -> &$crate::ObjectMeta {
                &self.metadata
            }
        }

        impl $crate::Resource for $kind {
            const RESOURCE: coracle_api::ResourceId = coracle_api::ResourceId::of($group, $version, $plural);
            const KIND: &'static str = stringify!($kind);
        }
    };
}

/// A view of any kind that has only the metadata.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PartialObjectMetadata {
    pub metadata: ObjectMeta,
}

impl View for PartialObjectMetadata {
    fn parse(json: &str) -> serde_json::Result<Self> {
        crate::from_json(json)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }
}
