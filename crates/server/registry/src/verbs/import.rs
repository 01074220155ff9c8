//! Objects that come in as they were elsewhere, with their uid, times and status, and without admission.

use std::sync::Arc;

use coracle_api::{Cause, ObjectKey, Result};
use coracle_custom::DEFINITIONS;
use coracle_json::Value;
use coracle_kinds::{Write, WriteTarget};
use coracle_store::Change;

use super::service_addresses::Reservation;
use super::{MAX_BODY_BYTES, NAMESPACES, Registry, Request, SERVICES, WriteOptions, decode, too_large};
use crate::access::User;
use crate::catalog::Served;
use crate::metadata::{Metadata, push};
use crate::object;

impl Registry {
    pub(crate) fn decode_import(served: &Arc<Served>, value: Value) -> Result<(Request, Value)> {
        let namespace = match value.meta_text("namespace") {
            _ if !served.kind.namespaced => "",
            "" => "default",
            given => given,
        };
        let request = Request::new(Arc::new(User::apiserver()), served.clone(), ObjectKey::new(namespace, ""), None);
        let mut object = decode::body(&request, value.into(), &WriteOptions::default())?;
        object.set_meta("resourceVersion", Value::Null);
        Ok((request, object))
    }

    /// The write that would store the object, and what must be kept until it has.
    pub(crate) async fn stage_import(
        &self,
        request: &Request,
        mut object: Value,
        is_new: bool,
    ) -> Result<(coracle_store::Write, Option<impl Send + use<>>)> {
        let creation = Write::new(None, WriteTarget::Main, self.clock.now());
        if object.meta("creationTimestamp").is_null() {
            object.set_meta("creationTimestamp", creation.now.to_string());
        }
        if is_new {
            let status = object["status"].clone();
            request.kind().strategy.prepare(&mut object, creation);
            // Decoding leaves an empty status where there was none, and a definition's is the server's to write.
            if status.as_object().is_some_and(|given| !given.is_empty()) && *request.resource() != DEFINITIONS {
                coracle_merge::merge_patch(&mut object, coracle_json::json!({"status": status}))?;
            }
        }
        // Without this finalizer, a deletion would remove the namespace and leave its contents.
        let finalizer = Value::from("kubernetes");
        let is_live_namespace = *request.resource() == NAMESPACES && object.deletion_time().is_none();
        if is_live_namespace && !object["spec"]["finalizers"].items().contains(&finalizer) {
            push(&mut object["spec"]["finalizers"], finalizer);
        }
        let is_service = *request.resource() == SERVICES;
        let reservation = is_service.then(|| self.readdress(request, &mut object)).transpose()?;
        validate(request, &object, creation, is_new)?;

        // A custom object is converted when it is read, so a restore needs no conversion webhook.
        let content = if request.kind().custom {
            object::encode(&object)
        } else {
            self.to_content(&request.served, &object).await?
        };
        if content.body.len() > MAX_BODY_BYTES {
            return Err(too_large());
        }
        let (collection, key) = (request.served.collection.clone(), object.key());
        Ok((coracle_store::Write { collection, key, expect: None, change: Change::Put(content) }, reservation))
    }

    /// A Service keeps its cluster IP and its node ports, unless they are taken or out of range here.
    fn readdress(&self, request: &Request, service: &mut Value) -> Result<Reservation> {
        let resident = self.peek(&request.served.collection, &service.key())?;
        let forget = |holder: &mut Value, field: &str| drop(holder.as_object_mut().map(|fields| fields.remove(field)));
        loop {
            let error = match self.service_addresses.allot(&self.store, service, resident.as_ref()) {
                Ok(reservation) => return Ok(reservation),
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

/// An object that has lived may hold what no new one could, such as an ephemeral container, or a value from before
/// its schema was tightened. It is enough that it could be updated.
fn validate(request: &Request, object: &Value, creation: Write, is_new: bool) -> Result<()> {
    let strategy = &request.kind().strategy;
    let mut causes = strategy.validate(object, creation);
    let is_grave = |cause: &Cause| cause.field.starts_with("metadata");
    if !is_new && !causes.is_empty() && *request.resource() != DEFINITIONS && !causes.iter().any(is_grave) {
        causes.iter().for_each(|cause| request.warn(&cause.to_string()));
        let mut stored = object.clone();
        stored.set_meta("resourceVersion", "1");
        causes = strategy.validate(&stored, Write { old: Some(&stored), ..creation });
    }
    if causes.is_empty() { Ok(()) } else { Err(request.invalid(object.name(), causes)) }
}
