//! Which server a request is for, judged by its head.

use coracle_proto::v1::api_server::SERVICE_NAME;
use http::{Method, Request};

use crate::protocol::is_grpc;
use crate::rest;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Sort {
    /// Asks about this process alone.
    Liveness,
    /// Any server answers, once it has caught up.
    Read,
    Write,
    /// May last. Agents' streams all end at the writer, so whatever travels on them goes there too.
    Stream,
}

/// A gRPC method that is not known to only read goes to the writer, where anything is safe.
pub(super) fn of<B>(request: &Request<B>) -> Sort {
    let path = request.uri().path();
    if is_grpc(request.headers()) {
        return match path.trim_start_matches('/').split_once('/').unwrap_or_default() {
            (SERVICE_NAME, "Discover" | "Get" | "List" | "Watch") => Sort::Read,
            (service, _) if service.starts_with("grpc.") => Sort::Read,
            ("coracle.v1.NodeStream", _) => Sort::Stream,
            _ => Sort::Write,
        };
    }
    match *request.method() {
        _ if rest::is_for_a_node(path) => Sort::Stream,
        Method::GET | Method::HEAD if path.split('/').nth(1) == Some("livez") => Sort::Liveness,
        Method::GET | Method::HEAD => Sort::Read,
        _ => Sort::Write,
    }
}

#[cfg(test)]
mod tests {
    use http::header::CONTENT_TYPE;

    use super::*;

    #[test]
    fn only_what_is_known_to_read_stays_on_a_follower() {
        for (method, path, sort) in [
            ("GET", "/livez", Sort::Liveness),
            ("GET", "/readyz", Sort::Read),
            ("GET", "/api/v1/namespaces/n/pods/log", Sort::Read),
            ("GET", "/api/v1/namespaces/n/pods/p/log/", Sort::Stream),
            ("POST", "/api/v1/namespaces/n/pods/p/exec", Sort::Stream),
            ("POST", "/api/v1/namespaces/n/pods/p/eviction", Sort::Write),
            ("gRPC", "/coracle.v1.Api/Watch", Sort::Read),
            ("gRPC", "/grpc.health.v1.Health/Check", Sort::Read),
            ("gRPC", "/coracle.v1.Api/Bind", Sort::Write),
            ("gRPC", "/coracle.v2.Api/Get", Sort::Write),
            ("gRPC", "/coracle.v1.NodeStream/Serve", Sort::Stream),
        ] {
            let request = match method {
                "gRPC" => Request::post(path).header(CONTENT_TYPE, "application/grpc"),
                _ => Request::get(path).method(method),
            };
            assert_eq!(of(&request.body(()).unwrap()), sort, "{method} {path}");
        }
    }
}
