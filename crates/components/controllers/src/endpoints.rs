//! The controllers that publish where a Service's traffic goes, as EndpointSlices and as Endpoints.

mod backend;
pub(crate) mod legacy;
pub(crate) mod mirroring;
mod slice_reconciler;
pub(crate) mod slices;
mod view;
