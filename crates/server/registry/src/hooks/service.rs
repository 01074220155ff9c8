//! Gives each Service its cluster IP and its node ports.

mod allocator;

use std::ops::RangeInclusive;

use coracle_api::Result;
use coracle_json::Value;
use ipnet::Ipv4Net;

use self::allocator::Allocator;
use crate::hooks::KindHooks;
use crate::object::Metadata;
use crate::request::Request;
use crate::storage::{CommitGuard, Reader};

pub(super) struct ServiceHooks {
    reader: Reader,
    allocator: Allocator,
}

impl ServiceHooks {
    pub(super) fn new(reader: Reader, ips: Ipv4Net, ports: RangeInclusive<u16>) -> Self {
        Self { reader, allocator: Allocator::new(ips, ports) }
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
        Ok(Some(Box::new(self.allocator.allocate(&self.reader, service, old)?)))
    }

    /// Keeps an imported Service's cluster IP and node ports, and allocates new ones if they are taken or out of range
    /// in this cluster.
    fn prepare_import(&self, request: &Request, service: &mut Value) -> Result<Option<Box<dyn CommitGuard>>> {
        let existing = self.reader.get_value(&request.served.collection, &service.key())?;
        let remove_field =
            |parent: &mut Value, field: &str| drop(parent.as_object_mut().map(|fields| fields.remove(field)));
        loop {
            let error = match self.allocator.allocate(&self.reader, service, existing.as_ref()) {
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
