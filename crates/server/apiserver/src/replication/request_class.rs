//! Decides from a request's method, path and headers whether a follower may answer it.

use coracle_proto::v1::api_server::SERVICE_NAME;
use http::{Method, Request};

use crate::protocol::is_grpc;
use crate::rest;

/// The classes of requests, which differ in the server that answers them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RequestClass {
    /// A liveness probe. It is about this process only, so it is answered even without etcd.
    Liveness,
    /// A read, which any server answers once it has caught up with etcd.
    Read,
    /// A request that may write, which only the leader answers.
    Write,
    /// An agent's stream, or a request that is carried over one, such as logs or exec. Agents connect to the leader, so
    /// only the leader answers these. They may stay open for a long time.
    Stream,
}

/// Any gRPC method that is not known to be a read counts as a write, because the leader can safely answer anything.
pub(super) fn classify<B>(request: &Request<B>) -> RequestClass {
    let path = request.uri().path();
    if is_grpc(request.headers()) {
        return match path.trim_start_matches('/').split_once('/').unwrap_or_default() {
            (SERVICE_NAME, "Discover" | "Get" | "List" | "Watch") => RequestClass::Read,
            (service, _) if service.starts_with("grpc.") => RequestClass::Read,
            ("coracle.v1.NodeStream", _) => RequestClass::Stream,
            _ => RequestClass::Write,
        };
    }
    match *request.method() {
        _ if rest::is_served_by_node(path) => RequestClass::Stream,
        Method::GET | Method::HEAD if path.split('/').nth(1) == Some("livez") => RequestClass::Liveness,
        Method::GET | Method::HEAD => RequestClass::Read,
        _ => RequestClass::Write,
    }
}

#[cfg(test)]
mod tests {
    use http::header::CONTENT_TYPE;

    use super::*;

    #[test]
    fn a_follower_answers_only_requests_that_are_known_to_be_reads() {
        for (method, path, expected) in [
            ("GET", "/livez", RequestClass::Liveness),
            ("GET", "/readyz", RequestClass::Read),
            ("GET", "/api/v1/namespaces/n/pods/log", RequestClass::Read),
            ("GET", "/api/v1/namespaces/n/pods/p/log/", RequestClass::Stream),
            ("POST", "/api/v1/namespaces/n/pods/p/exec", RequestClass::Stream),
            ("POST", "/api/v1/namespaces/n/pods/p/eviction", RequestClass::Write),
            ("gRPC", "/coracle.v1.Api/Watch", RequestClass::Read),
            ("gRPC", "/grpc.health.v1.Health/Check", RequestClass::Read),
            ("gRPC", "/coracle.v1.Api/Bind", RequestClass::Write),
            ("gRPC", "/coracle.v2.Api/Get", RequestClass::Write),
            ("gRPC", "/coracle.v1.NodeStream/Serve", RequestClass::Stream),
        ] {
            let request = match method {
                "gRPC" => Request::post(path).header(CONTENT_TYPE, "application/grpc"),
                _ => Request::get(path).method(method),
            };
            assert_eq!(classify(&request.body(()).unwrap()), expected, "{method} {path}");
        }
    }
}
