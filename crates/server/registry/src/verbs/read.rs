//! Gets and lists.

use std::sync::Arc;

use coracle_api::selector::FieldSelector;
use coracle_api::{Cause, ObjectKey, Reason, Result, Revision, Status};
use coracle_custom::DEFINITIONS;
use coracle_kinds::Subresource;
use coracle_store::{Filter, Page, ReadError, Record};

use super::{Registry, Request, scale};
use crate::object::Object;

/// Selectors as the caller wrote them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Selection {
    pub(crate) labels: String,
    pub(crate) fields: String,
}

impl Selection {
    /// The one name that the field selector allows, or nothing. A role may grant a list of just that name.
    pub(crate) fn pinned_name(&self) -> String {
        self.pinned("metadata.name")
    }

    /// The same for the node, of whose pods a node may read its own.
    pub(crate) fn pinned_node(&self) -> String {
        self.pinned(crate::access::NODE_NAME)
    }

    fn pinned(&self, field: &str) -> String {
        let fields = self.fields.parse::<FieldSelector>().unwrap_or_default();
        fields.requires_exact_match(field).unwrap_or_default().to_owned()
    }

    pub(super) fn filter(&self, request: &Request) -> Result<Filter> {
        let labels = self.labels.parse().map_err(Status::bad_request)?;
        let FieldSelector(terms) = self.fields.parse().map_err(Status::bad_request)?;
        let strategy = request.kind().strategy.clone();
        let (mut indexed, mut computed) = (FieldSelector::default(), FieldSelector::default());
        for mut term in terms {
            if term.field == "metadata.name" || (term.field == "metadata.namespace" && strategy.selects_by_namespace())
            {
                indexed.0.push(term);
                continue;
            }
            let unsupported = || Status::bad_request(format_args!("field label not supported: {}", term.field));
            term.field = strategy.field_label(&term.field).ok_or_else(unsupported)?.to_owned();
            // A definition can change its selectable fields at any time, so theirs are not kept beside the objects.
            if request.kind().custom { &mut computed } else { &mut indexed }.0.push(term);
        }
        let needs_parsing = !computed.0.is_empty();
        let extra = move |record: &Record| {
            let fields = strategy.fields(&serde_json::from_slice(&record.body).unwrap_or_default());
            computed.matches(|name| fields.iter().find(|(label, _)| label == name).map_or("", |(_, value)| value))
        };
        let namespace = Some(request.key.namespace.clone()).filter(|namespace| !namespace.is_empty());
        Ok(Filter { namespace, labels, fields: indexed, extra: needs_parsing.then(|| Arc::new(extra) as _) })
    }
}

/// Which state of a collection to list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Version {
    Newest,
    NotOlderThan(Revision),
    Exactly(Revision),
    /// The rest of a paged list.
    Continuing(Revision, ObjectKey),
}

pub(crate) struct Listing {
    pub(crate) revision: Revision,
    pub(crate) objects: Vec<Object>,
    /// There is another page.
    pub(crate) more: bool,
    pub(crate) remaining: Option<usize>,
}

impl Registry {
    async fn await_definitions(&self, request: &Request) {
        if *request.resource() == DEFINITIONS {
            drop(self.catalog.establishing.read().await);
        }
    }

    pub(crate) async fn get(&self, request: &Request) -> Result<Object> {
        self.await_definitions(request).await;
        let record = match request.served.is_stored {
            true => self.store.get(&request.served.collection, &request.key),
            false => self.component_statuses.all().map(|status| status.0).find(|status| status.key == request.key),
        };
        let record = record.ok_or_else(|| Status::not_found(request.resource(), &request.key.name))?;
        let object = self.serve(&request.served, record).await?;
        Ok(match &request.subresource {
            Some(Subresource::Scale(paths)) => {
                let parent = object.value()?;
                if request.kind().custom && parent.pointer(&paths.spec_replicas).is_none() {
                    let field = paths.spec_replicas.replace('/', ".");
                    return Err(Status::internal(format_args!("the spec replicas field {field:?} does not exist")));
                }
                Object::of(&scale::view(&parent, paths))
            }
            _ => object,
        })
    }

    pub(crate) async fn list(
        &self,
        request: &Request,
        selection: &Selection,
        version: Version,
        limit: Option<usize>,
    ) -> Result<Listing> {
        self.await_definitions(request).await;
        let filter = selection.filter(request)?;
        if !request.served.is_stored {
            let objects = self.component_statuses.all().filter(|status| filter.matches(&status.0)).collect();
            return Ok(Listing { revision: self.store.revision(), objects, more: false, remaining: None });
        }
        let (at, after) = match version {
            Version::Newest => (None, None),
            Version::NotOlderThan(revision) => self.require_reached(revision).map(|()| (None, None))?,
            Version::Exactly(revision) => (Some(revision), None),
            Version::Continuing(revision, after) => (Some(revision), Some(after)),
        };
        let listing = self.store.list(&request.served.collection, &filter, Page { at, after, limit });
        let listing = listing.map_err(|error| unreadable(at.unwrap_or_default(), &error))?;
        let mut objects: Vec<Object> = listing.items.into_iter().map(Object).collect();
        self.serve_all(&request.served, &mut objects).await?;
        Ok(Listing { revision: listing.revision, objects, more: listing.more, remaining: listing.remaining })
    }

    pub(crate) fn require_reached(&self, revision: Revision) -> Result<()> {
        let current = self.store.revision();
        if revision > current { Err(unreadable(revision, &ReadError::Future { current })) } else { Ok(()) }
    }
}

pub(super) fn unreadable(asked: Revision, error: &ReadError) -> Status {
    match error {
        ReadError::Expired { oldest } => {
            Status::new(Reason::Expired, format_args!("too old resource version: {asked} ({oldest})"))
        }
        ReadError::Future { current } => Status::new(
            Reason::Timeout,
            format_args!("Timeout: Too large resource version: {asked}, current: {current}"),
        )
        .with_details(coracle_api::Details { retry_after_seconds: Some(1), ..Default::default() })
        .with_cause(Cause::new("ResourceVersionTooLarge", "", "Too large resource version")),
    }
}
