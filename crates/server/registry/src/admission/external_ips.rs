//! A Service may keep its external IPs, and gain none.

use coracle_api::Result;
use coracle_json::Value;
use coracle_kinds::ValueExt;

use crate::admission::plugin::Plugin;
use crate::admission::{ClusterView, Review};
use crate::resources::SERVICES;

pub(super) struct DenyServiceExternalIps;

impl Plugin for DenyServiceExternalIps {
    fn validate(&self, _: &ClusterView, review: &Review, service: Option<&Value>) -> Result<()> {
        let Some(service) = service.filter(|_| review.is_of(&SERVICES)) else { return Ok(()) };
        let held = review.old.map_or(&[][..], |old| old.list("spec.externalIPs"));
        if service.list("spec.externalIPs").iter().all(|address| held.contains(address)) {
            return Ok(());
        }
        Err(review.forbid(service, "Use of external IPs is denied by admission control"))
    }
}
