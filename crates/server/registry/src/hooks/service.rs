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

    /// A Service keeps its cluster IP and its node ports, unless they are taken or out of range here.
    fn prepare_import(&self, request: &Request, service: &mut Value) -> Result<Option<Box<dyn CommitGuard>>> {
        let existing = self.reader.get_value(&request.served.collection, &service.key())?;
        let forget = |holder: &mut Value, field: &str| drop(holder.as_object_mut().map(|fields| fields.remove(field)));
        loop {
            let error = match self.allocator.allocate(&self.reader, service, existing.as_ref()) {
                Ok(reservation) => return Ok(Some(Box::new(reservation))),
                Err(error) => error,
            };
            let (Some(cause), before) = (error.causes().first(), service.clone()) else { return Err(error) };
            let spec = &mut service["spec"];
            if cause.field == "spec.clusterIPs" {
                ["clusterIP", "clusterIPs"].into_iter().for_each(|field| forget(spec, field));
            } else {
                forget(spec, "healthCheckNodePort");
                let ports = spec.get_mut("ports").and_then(Value::as_array_mut);
                ports.into_iter().flatten().for_each(|port| forget(port, "nodePort"));
            }
            if *service == before {
                return Err(error);
            }
            request.warn(&format!("{} was allotted anew, being taken or out of range here", cause.field));
        }
    }
}
