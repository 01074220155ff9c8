//! Updates and patches: read, propose, admit and commit, again whenever another write got there first.

use std::collections::HashSet;
use std::pin::pin;

use coracle_api::{Cause, Reason, Result, Status};
use coracle_json::Value;
use coracle_kinds::{Subresource, ValueExt, Write};
use coracle_merge::Manager;

use super::service_addresses::Reservation;
use super::stored::{Commit, Current, Submitted};
use super::versions::Versions;
use super::{Document, Registry, Request, SERVICES, Target, Verb, WriteOptions, decode, delete};
use crate::admission::{Operation, Review};
use crate::control;
use crate::metadata::Metadata;
use crate::object::Object;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PatchType {
    Json,
    Merge,
    Strategic,
    Apply,
}

pub(super) enum Edit {
    /// With a decoded object.
    Replace(Value),
    Patch(PatchType, Document),
}

pub(crate) struct Updated {
    pub(crate) object: Object,
    pub(crate) created: bool,
}

impl Registry {
    pub(crate) async fn update(
        &self,
        request: &Request,
        document: Document,
        options: &WriteOptions,
    ) -> Result<Updated> {
        options.check("UpdateOptions", false)?;
        let edit = Edit::Replace(decode::body(request, document, options)?);
        self.write(request, pin!(self.edit(request, &edit, options))).await
    }

    pub(crate) async fn patch(
        &self,
        request: &Request,
        how: PatchType,
        patch: Document,
        options: &WriteOptions,
    ) -> Result<Updated> {
        if how == PatchType::Strategic && request.kind().custom && request.carries_object() {
            let message =
                "a custom resource takes a JSON patch, a merge patch or an apply, but no strategic merge patch";
            return Err(Status::new(Reason::UnsupportedMediaType, message));
        }
        options.check("PatchOptions", how == PatchType::Apply)?;
        let edit = Edit::Patch(how, patch);
        self.write(request, pin!(self.edit(request, &edit, options))).await
    }

    async fn edit(&self, request: &Request, edit: &Edit, options: &WriteOptions) -> Result<Updated> {
        loop {
            let Some(current) = self.load(&request.served, &request.key).await? else {
                match Box::pin(self.create_by(request, edit, options)).await {
                    Err(error) if error.is_already_exists() => continue,
                    outcome => return outcome.map(|object| Updated { object, created: true }),
                }
            };
            let submitted = match &request.subresource {
                Some(Subresource::Scale(paths)) => {
                    Submitted::Settled(Box::pin(self.edit_scale(request, paths, &current, edit, options)).await?)
                }
                _ => self.edit_object(request, &current, edit, options).await?,
            };
            drop(current);
            if let Some(object) = self.settle(&request.served, submitted).await? {
                return Ok(Updated { object, created: false });
            }
        }
    }

    /// An apply creates what is missing, and for a few kinds so does an update.
    async fn create_by(&self, request: &Request, edit: &Edit, options: &WriteOptions) -> Result<Object> {
        let creates = match edit {
            Edit::Replace(_) => request.kind().creates_on_update,
            Edit::Patch(how, _) => *how == PatchType::Apply,
        };
        if !creates || request.subresource.is_some() {
            return Err(Status::not_found(request.resource(), &request.key.name));
        }
        let target = Target::object(request.resource().clone(), request.key.clone());
        control::needs(Verb::Create, &target);
        self.access.authorize(&request.user, Verb::Create, &target)?;
        let mut object = self.propose(request, None, edit, options).await?;
        if !object.uid().is_empty() {
            let why = format!("uid mismatch: the object that had the uid {} no longer exists", object.uid());
            return Err(Status::conflict(request.resource(), &request.key.name, why));
        }
        object.set_meta("resourceVersion", Value::Null);
        self.insert(request, object, options).await
    }

    async fn edit_object(
        &self,
        request: &Request,
        current: &Current,
        edit: &Edit,
        options: &WriteOptions,
    ) -> Result<Submitted> {
        let review = Review::new(request, Operation::Update(options), Some(&current.value));
        let mut object = self.propose(request, Some(&current.value), edit, options).await?;
        self.admission.mutate(self, &review, &mut object).await?;
        let reservation = self.succeed(request, current, &mut object)?;
        self.admission.validate(self, &review, Some(&object)).await?;
        if delete::is_released(request, &current.value, &object) && !options.dry_run {
            let removed = self.remove(&request.served, &request.key, current.revision).await?;
            return Ok(Submitted::Settled(removed.map(|last| {
                object.set_meta("resourceVersion", last.revision().to_string());
                Object::of(&object)
            })));
        }
        self.submit_within_quota(&review, Commit { reservation, ..Commit::over(current, &object, options.dry_run) })
            .await
    }

    /// What the caller wants `old` to become, with the ownership of its fields brought up to date.
    pub(super) async fn propose(
        &self,
        request: &Request,
        old: Option<&Value>,
        edit: &Edit,
        options: &WriteOptions,
    ) -> Result<Value> {
        let schema = request.body_type().schema;
        let mut object = match edit {
            Edit::Replace(given) => replacement(request, old, given.clone())?,
            Edit::Patch(how, Document { value: patch, duplicates }) => {
                let mut value = old.filter(|_| *how != PatchType::Apply).cloned().unwrap_or_default();
                let patch = patch.clone();
                match how {
                    PatchType::Json => coracle_merge::json_patch(&mut value, patch)?,
                    PatchType::Merge => coracle_merge::merge_patch(&mut value, patch)?,
                    PatchType::Strategic => coracle_merge::strategic_patch(schema, &mut value, patch)?,
                    PatchType::Apply => return Box::pin(self.apply(request, old, patch, duplicates, options)).await,
                }
                decode::patched(request, Document { value, duplicates: duplicates.clone() }, options)?
            }
        };
        self.track(request, old, &mut object, options).await;
        Ok(object)
    }

    async fn apply(
        &self,
        request: &Request,
        old: Option<&Value>,
        applied: Value,
        duplicates: &[String],
        options: &WriteOptions,
    ) -> Result<Value> {
        decode::report_strays(request, options, duplicates, &[]).map_err(Status::bad_request)?;
        let body = request.body_type();
        if let Some(kind) = applied["kind"].as_str().filter(|kind| *kind != body.kind) {
            return Err(Status::bad_request(format_args!(
                "invalid object type: this route takes a {}, not a {kind}",
                body.kind
            )));
        }
        let versions = Versions { registry: self, request };
        let manager = self.manager(&versions, options);
        let merged = coracle_merge::apply(body.schema, old, applied, &manager, options.force == Some(true)).await?;
        decode::applied(request, merged, options)
    }

    pub(super) async fn track(
        &self,
        request: &Request,
        old: Option<&Value>,
        object: &mut Value,
        options: &WriteOptions,
    ) {
        let versions = Versions { registry: self, request };
        coracle_merge::track_update(request.body_type().schema, old, object, &self.manager(&versions, options)).await;
    }

    fn manager<'a>(&self, versions: &'a Versions, options: &'a WriteOptions) -> Manager<'a> {
        let request = versions.request;
        let reset_fields =
            if request.carries_object() { request.kind().strategy.reset_fields(request.part()) } else { &[] };
        Manager {
            name: options.manager(),
            api_version: request.body_type().api_version,
            subresource: request.subresource_name(),
            reset_fields,
            converter: versions,
            now: self.clock.now(),
        }
    }

    /// Makes `object` a valid successor of what is stored.
    pub(super) fn succeed(
        &self,
        request: &Request,
        current: &Current,
        object: &mut Value,
    ) -> Result<Option<Reservation>> {
        check_version(request, current, object)?;
        let old = &current.value;
        for field in ["resourceVersion", "generation", "creationTimestamp", "selfLink"] {
            if object.meta(field) != old.meta(field) {
                object.set_meta(field, old.meta(field).clone());
            }
        }
        if old.deletion_time().is_some() {
            object.set_meta("deletionTimestamp", old.meta("deletionTimestamp").clone());
        }
        for field in ["uid", "deletionGracePeriodSeconds"] {
            if object.meta(field).is_null() {
                object.set_meta(field, old.meta(field).clone());
            }
        }
        let reservation = self.prepare(request, object, Write::new(Some(old), request.part(), self.clock.now()))?;
        coracle_merge::keep_times_if_unchanged(old, object);
        Ok(reservation)
    }

    /// The kind's own part of any write: what it derives, what it is allotted, and what it must satisfy.
    pub(super) fn prepare(&self, request: &Request, object: &mut Value, write: Write) -> Result<Option<Reservation>> {
        self.access.check_escalation(request, object, write.old)?;
        if write.old.is_none() {
            record_requester(request, object);
        }
        drop_repeated_owners(request, object);
        let strategy = &request.kind().strategy;
        let empty_fields = request.empty_fields.lock().clone();
        let write = Write { empty_fields: &empty_fields, ..write };
        strategy.warnings_before_prepare(object, write).iter().for_each(|warning| request.warn(warning));
        strategy.prepare(object, write);
        let is_service = *request.resource() == SERVICES && request.subresource.is_none();
        let reservation =
            is_service.then(|| self.service_addresses.allot(&self.store, object, write.old)).transpose()?;
        let mut causes = strategy.validate_and_warn(object, write, &|warning| request.warn(warning));
        causes.extend(self.unearned_device_access(request, object, write.old)?);
        if !causes.is_empty() {
            return Err(request.invalid(object.name(), causes));
        }
        self.warn_of_unenforced_policy(request);
        strategy.canonicalize(object);
        strategy.warnings(object, write).iter().for_each(|warning| request.warn(warning));
        Ok(reservation)
    }
}

/// A new CertificateSigningRequest names its caller, whatever it claimed.
fn record_requester(request: &Request, object: &mut Value) {
    if !request.kind().custom && request.kind().name == "CertificateSigningRequest" {
        let caller = Value::of(&*request.user);
        ["username", "uid", "groups", "extra"].iter().for_each(|field| object["spec"].restore(field, &caller));
    }
}

pub(super) fn drop_repeated_owners(request: &Request, object: &mut Value) {
    let Some(Value::Array(owners)) = object.at_mut("metadata.ownerReferences") else { return };
    let (before, mut seen) = (owners.len(), HashSet::new());
    if before > 1 {
        owners.retain(|owner| seen.insert(owner.clone()));
    }
    if owners.len() < before {
        request.warn(".metadata.ownerReferences contains duplicate entries, which were dropped");
    }
}

/// A PUT's uid is a precondition.
fn replacement(request: &Request, old: Option<&Value>, mut given: Value) -> Result<Value> {
    let Some(old) = old else { return Ok(given) };
    if !given.uid().is_empty() && given.uid() != old.uid() {
        let why =
            format!("Precondition failed: UID in precondition: {}, UID in object meta: {}", given.uid(), old.uid());
        return Err(Status::conflict(request.resource(), old.name(), why));
    }
    if request.carries_object() {
        request.kind().strategy.keep_extensions(&mut given, old);
    }
    Ok(given)
}

fn check_version(request: &Request, current: &Current, object: &Value) -> Result<()> {
    let (resource, name) = (request.resource(), &request.key.name);
    match object.meta_text("resourceVersion") {
        "" | "0" if request.kind().update_needs_version => {
            let cause = Cause::invalid("metadata.resourceVersion", 0, "must be specified for an update");
            Err(Status::invalid(&resource.group, &resource.plural, name, vec![cause]))
        }
        "" | "0" => Ok(()),
        given if given.parse() == Ok(current.revision) => Ok(()),
        given if given.parse::<u64>().is_err() => Err(Status::new(
            Reason::Unknown,
            Cause::invalid("metadata.resourceVersion", given, "must be a whole number"),
        )),
        _ => Err(Status::conflict(
            resource,
            name,
            "the object has been modified; please apply your changes to the latest version and try again",
        )),
    }
}
