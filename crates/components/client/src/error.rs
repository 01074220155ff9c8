//! From a failed gRPC call back to the API's own error.

use std::error::Error;

use coracle_api::{Reason, Status};
use coracle_proto::v1;
use prost::Message;

/// The attached Status. A call that failed without one did not reach the registry.
pub(crate) fn status(failure: tonic::Status) -> Status {
    attached(&failure).unwrap_or_else(|| {
        let root = std::iter::successors(failure.source(), |&error| error.source()).last();
        let why = root.map_or_else(|| failure.message().to_owned(), ToString::to_string);
        Status::new(Reason::ServiceUnavailable, format_args!("no answer from the API server: {why}"))
    })
}

fn attached(failure: &tonic::Status) -> Option<Status> {
    let details = tonic_types::Status::decode(failure.details()).ok()?.details;
    let ours = details.iter().find(|detail| detail.type_url == v1::STATUS_TYPE_URL)?;
    serde_json::from_str(&v1::Status::decode(&*ours.value).ok()?.json).ok()
}
