//! The DenyServiceExternalIPs plugin. A Service may keep the external IPs that it has, but may not add any.

use coracle_api::Result;
use coracle_json::Value;
use coracle_kinds::ValueExt;

use crate::admission::plugin::Plugin;
use crate::admission::{Attributes, ClusterView};
use crate::resources::SERVICES;

pub(super) struct DenyServiceExternalIps;

impl Plugin for DenyServiceExternalIps {
    fn validate(&self, _: &ClusterView, attributes: &Attributes, service: Option<&Value>) -> Result<()> {
        let Some(service) = service.filter(|_| attributes.is_for_resource(&SERVICES)) else { return Ok(()) };
        let old_addresses = attributes.old.map_or(&[][..], |old| old.list("spec.externalIPs"));
        if service.list("spec.externalIPs").iter().all(|address| old_addresses.contains(address)) {
            return Ok(());
        }
        Err(attributes.forbidden(service, "Use of external IPs is denied by admission control"))
    }
}
