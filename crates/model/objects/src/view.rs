//! What a typed view of an object can do.

use coracle_api::{ObjectKey, ResourceId};

use crate::{ObjectMeta, ObjectReference, OwnerReference};

pub trait View: Sized + Send + Sync + 'static {
    /// Not generic over a deserializer, so that each view's parser is compiled once.
    fn parse(json: &str) -> serde_json::Result<Self>;

    fn meta(&self) -> &ObjectMeta;

    fn key(&self) -> ObjectKey {
        self.meta().key()
    }
}

/// A view of one kind.
pub trait Resource: View {
    const RESOURCE: ResourceId;
    const KIND: &'static str;

    /// This object, as the subject of an event.
    fn reference(&self) -> ObjectReference {
        ObjectReference::to(Self::RESOURCE.api_version(), Self::KIND, self.meta())
    }

    /// This object, as the controlling owner of another.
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

/// Makes a struct with a `metadata` field the view of the kind that it is named after.
#[macro_export]
macro_rules! resource {
    ($kind:ident, $group:literal, $version:literal, $plural:literal) => {
        $crate::resource!($kind, $group, $version, $plural, std::convert::identity);
    };
    ($kind:ident, $group:literal, $version:literal, $plural:literal, $finish:expr) => {
        impl $crate::View for $kind {
            fn parse(json: &str) -> serde_json::Result<Self> {
                serde_json::from_str(json).map($finish)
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
