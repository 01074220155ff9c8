//! Maps each route that needs more than a plain verb to its handler.
//!
//! A subresource such as `status` reads and writes the whole object, so the verbs serve it and it has no handler.

mod binding;
pub(crate) mod connect;
mod eviction;
mod handler;
pub(crate) mod join;
mod pod_condition;
mod reviews;
mod scale;
mod token;

use coracle_kinds::Subresource;

pub use self::handler::Created;
pub(crate) use self::handler::Handler;
use crate::request::Request;

/// The handler of a request's route, or `None` if the verbs serve it.
pub(crate) fn handler_for(request: &Request) -> Option<&'static dyn Handler> {
    match &request.subresource {
        Some(Subresource::Binding) => Some(&binding::BindingHandler),
        Some(Subresource::Eviction) => Some(&eviction::EvictionHandler),
        Some(Subresource::Scale(_)) => Some(&scale::ScaleHandler),
        Some(Subresource::Token) => Some(&token::TokenHandler),
        // A stream begins with a get of its pod, and is then admitted by `connect`.
        Some(Subresource::Log | Subresource::Exec | Subresource::Attach | Subresource::PortForward) => None,
        Some(Subresource::Fields(_) | Subresource::Proxy) => None,
        None if request.served.is_stored => None,
        None => match &*request.kind().name {
            "Binding" => Some(&binding::LegacyBindingHandler),
            "ComponentStatus" => None,
            _ => Some(&reviews::ReviewHandler),
        },
    }
}
