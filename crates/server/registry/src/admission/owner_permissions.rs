//! The OwnerReferencesPermissionEnforcement plugin.
//!
//! An owner reference can get an object deleted, so changing one requires permission to delete the object.
//! `blockOwnerDeletion` can keep the owner from being deleted, so it requires permission to update the owner's
//! finalizers.

use coracle_api::{ResourceId, Result};
use coracle_cel::AccessCheck;
use coracle_json::Value;
use coracle_kinds::ValueExt;

use crate::admission::plugin::Plugin;
use crate::admission::{Attributes, ClusterView, Operation};
use crate::object::Metadata;
use crate::request::ExtraPermission;
use crate::resources::PODS;

const OWNERS: &str = "metadata.ownerReferences";

pub(super) struct OwnerReferencesPermissionEnforcement;

impl Plugin for OwnerReferencesPermissionEnforcement {
    fn validate(&self, cluster: &ClusterView, attributes: &Attributes, object: Option<&Value>) -> Result<()> {
        let request = attributes.request;
        let old_owners = attributes.old.map_or(&[][..], |old| old.list(OWNERS));
        let Some(object) = object.filter(|object| object.list(OWNERS) != old_owners) else { return Ok(()) };
        if *request.resource() == PODS && request.subresource_name() == "status" {
            return Ok(());
        }
        let is_allowed =
            |verb: &'static str, group: &str, resource: &str, subresource: &str, namespace: &str, name: &str| {
                let path = [resource, subresource].join("/");
                let path = path.trim_end_matches('/');
                request.report_permission(ExtraPermission {
                    verb,
                    group,
                    resource: path,
                    namespace,
                    name: "",
                    unless_held: None,
                });
                let check =
                    AccessCheck { verb, group, resource, subresource, namespace, name, ..AccessCheck::default() };
                cluster.authorizer.decide(&request.context.user, &check).allowed
            };
        let ResourceId { group, plural, .. } = request.resource();
        if !matches!(attributes.operation, Operation::Create(_))
            && !is_allowed("delete", group, plural, request.subresource_name(), attributes.namespace(), object.name())
        {
            return Err(attributes.forbidden(object, "cannot set an ownerRef on a resource you can't delete"));
        }

        let blocks = |owner: &&Value| owner.flag("blockOwnerDeletion");
        let is_new = |owner: &&Value| !old_owners.iter().filter(blocks).any(|old| old["uid"] == owner["uid"]);
        let blocked = object.list(OWNERS).iter().filter(blocks).filter(is_new);
        let may_block_any_owner = || {
            let check = AccessCheck {
                verb: "update",
                group: "*",
                resource: "*",
                subresource: "finalizers",
                name: "*",
                ..AccessCheck::default()
            };
            cluster.authorizer.decide(&request.context.user, &check).allowed
        };
        let kinds = cluster.catalog.snapshot();
        for owner in blocked {
            let api_version = owner.text("apiVersion");
            let name = owner.text("kind");
            let Some(served) = kinds.find_kind(api_version, name) else {
                if may_block_any_owner() {
                    continue;
                }
                let why = format!(
                    "cannot set blockOwnerDeletion: cannot find RESTMapping for APIVersion {api_version} Kind {name}"
                );
                return Err(attributes.forbidden(object, why));
            };
            let ResourceId { group, plural, .. } = &served.kind.resource;
            let namespace = if served.kind.namespaced { attributes.namespace() } else { "" };
            if !is_allowed("update", group, plural, "finalizers", namespace, owner.text("name"))
                && !may_block_any_owner()
            {
                let why = format!(
                    "cannot set blockOwnerDeletion if an ownerReference refers to a resource you can't set finalizers on: \
                     that needs the verb update on {plural}/finalizers"
                );
                return Err(attributes.forbidden(object, why));
            }
        }
        Ok(())
    }
}
