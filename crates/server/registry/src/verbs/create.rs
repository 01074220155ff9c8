//! Creating objects, and posting to subresources.

use std::pin::pin;

use coracle_api::{ObjectKey, Reason, Result, Revision, Status};
use coracle_json::Value;
use coracle_kinds::{Subresource, Write, WriteTarget};
use coracle_store::Parent;

use super::stored::Commit;
use super::{Document, PODS, Registry, Request, WriteOptions, decode, method_not_allowed};
use crate::admission::{Operation, Review};
use crate::control;
use crate::metadata::Metadata;
use crate::object::Object;

/// No vowels and nothing that looks like one, so that a generated name spells no word.
const SUFFIX_ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
const SUFFIX_LENGTH: usize = 5;
const LONGEST_GENERATED_NAME: usize = 63;
const NAME_ATTEMPTS: usize = 8;

pub(crate) enum Created {
    Object(Object),
    /// The post made no object, and left the one that it was about at this revision.
    Done(Revision),
}

pub(crate) fn generate_name(prefix: &str) -> String {
    let prefix = &prefix[..prefix.floor_char_boundary(LONGEST_GENERATED_NAME - SUFFIX_LENGTH)];
    let suffix = std::iter::repeat_with(|| char::from(SUFFIX_ALPHABET[fastrand::usize(..SUFFIX_ALPHABET.len())]));
    prefix.chars().chain(suffix.take(SUFFIX_LENGTH)).collect()
}

fn clear_system_fields(object: &mut Value) {
    for field in ["uid", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "selfLink"] {
        object.set_meta(field, Value::Null);
    }
}

impl Registry {
    pub(crate) async fn create(
        &self,
        request: &Request,
        document: Document,
        options: &WriteOptions,
    ) -> Result<Created> {
        let name = Some(document.value.name()).filter(|name| !name.is_empty());
        control::named(name.unwrap_or_else(|| document.value.meta_text("generateName"))).await?;
        options.check("CreateOptions", false)?;
        let object = decode::body(request, document, options)?;
        self.write(request, pin!(self.create_decoded(request, object, options))).await
    }

    async fn create_decoded(&self, request: &Request, mut object: Value, options: &WriteOptions) -> Result<Created> {
        match (&request.subresource, request.served.is_stored) {
            (Some(Subresource::Token), _) => {
                Box::pin(self.request_token(request, object, options)).await.map(Created::Object)
            }
            (Some(_), _) => Box::pin(self.post_to_subresource(request, object, options)).await,
            (None, true) => {
                clear_system_fields(&mut object);
                self.track(request, None, &mut object, options).await;
                self.insert(request, object, options).await.map(Created::Object)
            }
            // The older route to a pod's `binding`.
            (None, false) if request.kind().name == "Binding" => {
                let pods = self.catalog.snapshot().find(&PODS).cloned().ok_or_else(method_not_allowed)?;
                let request = Request::new(request.user.clone(), pods, object.key(), Some(Subresource::Binding));
                Box::pin(self.post_to_subresource(&request, object, options)).await
            }
            (None, false) => Box::pin(self.answer_review(request, object, options)).await.map(Created::Object),
        }
    }

    async fn post_to_subresource(
        &self,
        request: &Request,
        mut object: Value,
        options: &WriteOptions,
    ) -> Result<Created> {
        let review = Review::new(request, Operation::Create(options), None);
        self.admission.mutate(self, &review, &mut object).await?;
        self.admission.validate(self, &review, Some(&object)).await?;
        match request.subresource {
            Some(Subresource::Binding) => self.bind(request, &object, options.dry_run).await.map(Created::Done),
            Some(Subresource::Eviction) => {
                Box::pin(self.evict(request, &object, options.dry_run)).await.map(Created::Done)
            }
            _ => Err(method_not_allowed()),
        }
    }

    /// Admits and stores a decoded object that is not there yet.
    pub(super) async fn insert(&self, request: &Request, mut object: Value, options: &WriteOptions) -> Result<Object> {
        clear_system_fields(&mut object);
        let parents = self.parents(request);
        let review = Review::new(request, Operation::Create(options), None);
        self.admission.mutate(self, &review, &mut object).await?;
        // Admission refuses a missing namespace, unless it has been created in the meantime.
        let parents = parents.or_else(|_| self.parents(request))?;

        let prefix = if object.name().is_empty() { object.meta_text("generateName").to_owned() } else { String::new() };
        if !prefix.is_empty() {
            for _ in 1..NAME_ATTEMPTS {
                let mut named = object.clone();
                named.set_meta("name", generate_name(&prefix));
                match self.insert_named(&review, named, parents.clone()).await {
                    Err(error) if error.is_already_exists() => {}
                    outcome => return outcome,
                }
            }
            object.set_meta("name", generate_name(&prefix));
        }
        self.insert_named(&review, object, parents).await
    }

    async fn insert_named(&self, review: &Review<'_>, mut object: Value, parents: Vec<Parent>) -> Result<Object> {
        let (request, now) = (review.request, self.clock.now());
        object.set_meta("uid", uuid::Uuid::new_v4().to_string());
        object.set_meta("creationTimestamp", now.to_string());
        let reservation = self.prepare(request, &mut object, Write::new(None, WriteTarget::Main, now))?;
        self.admission.validate(self, review, Some(&object)).await?;
        if !review.is_dry_run() && object.meta_text("resourceVersion").parse::<u64>().is_ok_and(|revision| revision > 0)
        {
            return Err(Status::new(Reason::Unknown, "resourceVersion should not be set on objects to be created"));
        }
        crate::custom::check_create(self, request, object.name())?;
        let commit = Commit { expect: None, object: &object, dry_run: review.is_dry_run(), reservation, parents };
        let (submitted, key) = (self.submit_within_quota(review, commit).await?, object.key());
        drop(object);
        self.settle(&request.served, submitted).await?.ok_or_else(|| self.name_is_taken(request, &key))
    }

    fn name_is_taken(&self, request: &Request, key: &ObjectKey) -> Status {
        let mut error = Status::already_exists(request.resource(), &key.name);
        if self
            .peek(&request.served.collection, key)
            .is_ok_and(|held| held.is_some_and(|held| held.deletion_time().is_some()))
        {
            error.message.insert_str(0, "object is being deleted: ");
        }
        error
    }
}
