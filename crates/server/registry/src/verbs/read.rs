//! Gets and lists.

use std::sync::Arc;

use coracle_api::selector::FieldSelector;
use coracle_api::{Cause, ObjectKey, Reason, Result, Revision, Status};
use coracle_store::{Filter, Page, ReadError, Record};

use crate::attributes::Selection;
use crate::object::Object;
use crate::request::Request;
use crate::verbs::Pipeline;

/// Which state of a collection to list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Version {
    /// The latest state.
    Newest,
    /// The client accepts any state. It gets the newest, unless an interceptor chooses an older one.
    Any,
    /// The latest state, provided that the store has reached this revision.
    NotOlderThan(Revision),
    /// The state at this revision.
    Exactly(Revision),
    /// The next page of a list at this revision, starting after this key.
    Continuing(Revision, ObjectKey),
}

/// One page of a list.
pub struct Listing {
    /// The revision at which the objects were read.
    pub revision: Revision,
    /// The objects, in the requested version.
    pub objects: Vec<Object>,
    /// Whether there is another page.
    pub more: bool,
    /// The number of objects after this page, if it is known.
    pub remaining: Option<usize>,
}

/// Returns the request's object, in the requested version.
pub(crate) async fn get(pipeline: &Pipeline, request: &Request) -> Result<Object> {
    let hooks = pipeline.hooks.for_request(request);
    if let Some(ready) = hooks.before_read() {
        ready.await;
    }
    let record = match hooks.computed_objects() {
        None => pipeline.storage.reader().get(&request.served.collection, &request.key),
        Some(objects) => objects.into_iter().map(|object| object.0).find(|record| record.key == request.key),
    };
    let record = record.ok_or_else(|| Status::not_found(request.resource(), &request.key.name))?;
    pipeline.converter.serve(&request.served, record).await
}

/// Returns one page of the objects that `selection` matches, in the requested version.
pub(crate) async fn list(
    pipeline: &Pipeline,
    request: &Request,
    selection: &Selection,
    version: Version,
    limit: Option<usize>,
) -> Result<Listing> {
    let hooks = pipeline.hooks.for_request(request);
    if let Some(ready) = hooks.before_read() {
        ready.await;
    }
    let filter = filter(selection, request)?;
    if let Some(mut objects) = hooks.computed_objects() {
        objects.retain(|object| filter.matches(&object.0));
        return Ok(Listing { revision: pipeline.storage.reader().revision(), objects, more: false, remaining: None });
    }
    let (at, after) = match version {
        Version::Newest => (None, None),
        Version::Any => (request.context.interceptor.as_ref().and_then(|each| each.stale_list_revision()), None),
        Version::NotOlderThan(revision) => require_reached(pipeline, revision).map(|()| (None, None))?,
        Version::Exactly(revision) => (Some(revision), None),
        Version::Continuing(revision, after) => (Some(revision), Some(after)),
    };
    let listing = pipeline.storage.reader().list(&request.served.collection, &filter, Page { at, after, limit });
    let listing = listing.map_err(|error| read_error_to_status(at.unwrap_or_default(), &error))?;
    let mut objects: Vec<Object> = listing.items.into_iter().map(Object).collect();
    pipeline.converter.serve_all(&request.served, &mut objects).await?;
    Ok(Listing { revision: listing.revision, objects, more: listing.more, remaining: listing.remaining })
}

/// Refuses a revision that the store has not reached.
pub(crate) fn require_reached(pipeline: &Pipeline, revision: Revision) -> Result<()> {
    let current = pipeline.storage.reader().revision();
    if revision > current { Err(read_error_to_status(revision, &ReadError::Future { current })) } else { Ok(()) }
}

pub(crate) fn read_error_to_status(requested: Revision, error: &ReadError) -> Status {
    match error {
        ReadError::Expired { oldest } => {
            Status::new(Reason::Expired, format_args!("too old resource version: {requested} ({oldest})"))
        }
        ReadError::Future { current } => Status::new(
            Reason::Timeout,
            format_args!("Timeout: Too large resource version: {requested}, current: {current}"),
        )
        .with_details(coracle_api::Details { retry_after_seconds: Some(1), ..Default::default() })
        .with_cause(Cause::new("ResourceVersionTooLarge", "", "Too large resource version")),
    }
}

/// Whether the selection matches an object or ever did. True if the history that would tell has been dropped.
pub(crate) fn has_existed(pipeline: &Pipeline, request: &Request, selection: &Selection) -> Result<bool> {
    let replay = pipeline.storage.reader().watch(&request.served.collection, filter(selection, request)?, Revision(1));
    Ok(replay.ok().is_none_or(|mut replay| replay.try_next().is_some()))
}

/// Parses the selectors into what the store filters by.
pub(crate) fn filter(selection: &Selection, request: &Request) -> Result<Filter> {
    let labels = selection.labels.parse().map_err(Status::bad_request)?;
    let FieldSelector(terms) = selection.fields.parse().map_err(Status::bad_request)?;
    let strategy = request.kind().strategy.clone();
    let mut indexed = FieldSelector::default();
    let mut computed = FieldSelector::default();
    for mut term in terms {
        if term.field == "metadata.name" || (term.field == "metadata.namespace" && strategy.selects_by_namespace()) {
            indexed.0.push(term);
            continue;
        }
        let unsupported = || Status::bad_request(format_args!("field label not supported: {}", term.field));
        term.field = strategy.field_label(&term.field).ok_or_else(unsupported)?.to_owned();
        // A definition's selectable fields can change at any time, so they are computed from each object instead of
        // being indexed.
        if request.kind().custom { &mut computed } else { &mut indexed }.0.push(term);
    }
    let needs_parsing = !computed.0.is_empty();
    let extra = move |record: &Record| {
        let fields = strategy.fields(&serde_json::from_slice(&record.body.bytes()).unwrap_or_default());
        computed.matches(|name| fields.iter().find(|(label, _)| label == name).map_or("", |(_, value)| value))
    };
    let namespace = Some(request.key.namespace.clone()).filter(|namespace| !namespace.is_empty());
    Ok(Filter { namespace, labels, fields: indexed, extra: needs_parsing.then(|| Arc::new(extra) as _) })
}
