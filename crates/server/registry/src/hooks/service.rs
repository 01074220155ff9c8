//! Gives each Service its IP families, its cluster IPs and its node ports.

mod allocator;
mod families;

use std::ops::RangeInclusive;
use std::sync::Arc;

use coracle_api::{Result, Revision};
use coracle_json::Value;
use coracle_kinds::ValueExt;
use coracle_objects::IpRanges;
use futures::future::BoxFuture;
use tokio::sync::watch;

use self::allocator::Allocator;
use crate::hooks::KindHooks;
use crate::object::Metadata;
use crate::request::Request;
use crate::storage::{CommitGuard, Reader};

/// The revision up to which the IPAddress objects follow the Services. It is `None` while this server does not write
/// them.
pub(crate) type AddressProgress = watch::Sender<Option<Revision>>;

pub(super) struct ServiceHooks {
    reader: Reader,
    default_ranges: IpRanges,
    allocator: Arc<Allocator>,
    address_progress: AddressProgress,
}

impl ServiceHooks {
    pub(super) fn new(
        reader: Reader,
        default_ranges: IpRanges,
        ports: RangeInclusive<u16>,
        address_progress: AddressProgress,
    ) -> Self {
        let allocator = Arc::new(Allocator::new(reader.clone(), default_ranges.first_host(), ports));
        Self { reader, default_ranges, allocator, address_progress }
    }

    /// Returns the hooks of ServiceCIDRs, which share the allocator.
    pub(super) fn for_service_cidrs(&self) -> ServiceCidrHooks {
        ServiceCidrHooks { allocator: self.allocator.clone() }
    }
}

pub(super) struct ServiceCidrHooks {
    allocator: Arc<Allocator>,
}

impl KindHooks for ServiceCidrHooks {
    /// Lets the Services of the same snapshot keep their addresses in these ranges, which are not stored yet.
    fn prepare_import(&self, _: &Request, service_cidr: &mut Value) -> Result<Option<Box<dyn CommitGuard>>> {
        let ranges = service_cidr.texts("spec.cidrs").filter_map(|range| range.parse().ok()).collect();
        Ok(Some(Box::new(self.allocator.add_imported_ranges(ranges))))
    }
}

impl KindHooks for ServiceHooks {
    fn allocate(
        &self,
        request: &Request,
        service: &mut Value,
        old: Option<&Value>,
    ) -> Result<Option<Box<dyn CommitGuard>>> {
        if request.subresource.is_some() {
            return Ok(None);
        }
        families::fill(self.default_ranges, service, old)?;
        // A changed cluster IP is left for validation to reject.
        let fixed_ips = old.map_or(0, |old| old.list("spec.clusterIPs").len());
        Ok(Some(Box::new(self.allocator.allocate(service, old, fixed_ips)?)))
    }

    /// In Kubernetes, a Service's IPAddresses have come or gone by the time that the write is answered.
    fn after_write(&self) -> Option<BoxFuture<'_, ()>> {
        let written = self.reader.changed_at("services");
        let mut progress = self.address_progress.subscribe();
        Some(Box::pin(async move {
            drop(progress.wait_for(|followed| followed.is_none_or(|followed| followed >= written)).await);
        }))
    }

    /// Keeps an imported Service's cluster IP and node ports, and allocates new ones if they are taken or out of range
    /// in this cluster.
    fn prepare_import(&self, request: &Request, service: &mut Value) -> Result<Option<Box<dyn CommitGuard>>> {
        let existing = self.reader.get_value(&request.served.collection, &service.key())?;
        families::fill(self.default_ranges, service, None)?;
        let remove_field =
            |parent: &mut Value, field: &str| drop(parent.as_object_mut().map(|fields| fields.remove(field)));
        loop {
            let error = match self.allocator.allocate(service, existing.as_ref(), 0) {
                Ok(reservation) => return Ok(Some(Box::new(reservation))),
                Err(error) => error,
            };
            let Some(cause) = error.causes().first() else { return Err(error) };
            let before = service.clone();
            let spec = &mut service["spec"];
            if cause.field == "spec.clusterIPs" {
                ["clusterIP", "clusterIPs"].into_iter().for_each(|field| remove_field(spec, field));
            } else {
                remove_field(spec, "healthCheckNodePort");
                let ports = spec.get_mut("ports").and_then(Value::as_array_mut);
                ports.into_iter().flatten().for_each(|port| remove_field(port, "nodePort"));
            }
            if *service == before {
                return Err(error);
            }
            request.warn(&format!(
                "{} was allocated again, because its value is taken or out of range in this cluster",
                cause.field
            ));
        }
    }
}
