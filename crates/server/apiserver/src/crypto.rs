//! The cryptography that every TLS connection of the server uses.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;

/// Returns the cryptography provider for rustls.
#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds with a C compiler alone")]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
