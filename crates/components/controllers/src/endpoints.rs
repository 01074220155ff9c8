//! Where a Service's traffic goes: its EndpointSlices and its Endpoints.

mod backend;
pub(crate) mod legacy;
pub(crate) mod mirroring;
mod packing;
pub(crate) mod slices;
mod view;
