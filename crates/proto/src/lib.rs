//! The types and stubs of Coracle's gRPC API, generated from `proto/` by `cargo xtask codegen`.
//!
//! Messages gain fields over time. Build them with `..Default::default()`.

mod codec;

/// Package `coracle.v1`.
pub mod v1 {
    include!("generated/coracle.v1.rs");

    /// The encoded `FileDescriptorSet`, for reflection.
    pub const DESCRIPTORS: &[u8] = include_bytes!("generated/descriptors.bin");

    /// The `type_url` of a [`Status`] among the details of a failed call.
    pub const STATUS_TYPE_URL: &str = "type.googleapis.com/coracle.v1.Status";
}
