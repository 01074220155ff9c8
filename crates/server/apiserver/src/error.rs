//! The API's one error type is [`coracle_api::Status`]. This module is the only place where it becomes an HTTP response
//! or a gRPC status.

mod grpc;
mod http;

pub use self::grpc::to_grpc;
pub(crate) use self::grpc::{api_status_of, not_served};
pub(crate) use self::http::to_http;
