//! Reads a path of the REST API, over the transport that carries the gRPC calls.

use coracle_api::{Reason, Result, Status};
use http::Request;
use http::header::ACCEPT;
use http_body_util::{BodyExt, Limited};
use serde_json::Value;
use tonic::body::Body;
use tower::{BoxError, ServiceExt};

use crate::rpc::{CALL_TIMEOUT, MAX_MESSAGE_BYTES};
use crate::transport::Transport;

/// Returns the JSON document at `path`.
pub(crate) async fn get(transport: Transport, path: String) -> Result<Value> {
    let request = Request::get(path).header(ACCEPT, "application/json").body(Body::empty());
    let request = request.map_err(Status::bad_request)?;
    let exchange = async {
        let (head, body) = transport.oneshot(request).await?.into_parts();
        Ok::<_, BoxError>((head.status, Limited::new(body, MAX_MESSAGE_BYTES).collect().await?.to_bytes()))
    };
    let answer = tokio::time::timeout(CALL_TIMEOUT, exchange).await.unwrap_or_else(|elapsed| Err(elapsed.into()));
    let (code, body) = answer.map_err(|error| {
        Status::new(Reason::ServiceUnavailable, format_args!("no answer from the API server: {error}"))
    })?;
    if !code.is_success() {
        return Err(Status::from_response(code.as_u16(), &body));
    }
    serde_json::from_slice(&body).map_err(|error| Status::internal(format_args!("the answer is not JSON: {error}")))
}
