//! Authentication: which user a bearer token or a client certificate stands for, and the issuing of tokens.

pub(crate) mod bearer;
mod bootstrap_token;
mod certificate;
mod jwt;
pub(crate) mod node_credential;
mod service_account;
mod system_secret;
mod token;
mod token_file;
pub(crate) mod token_request;
pub(crate) mod token_secret;

use std::path::PathBuf;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use coracle_api::{Clock, ObjectKey, Result};
use coracle_json::Value;
use ring::hmac;

use self::bearer::TokenCache;
pub use self::bootstrap_token::own::{NewBootstrapToken, OwnBootstrapTokens};
pub use self::certificate::ClientCertificate;
use self::token_file::TokenFile;
use self::token_secret::UsedSecrets;
use crate::attributes::User;
use crate::storage::Reader;

static ANONYMOUS: LazyLock<Arc<User>> = LazyLock::new(|| Arc::new(User::anonymous()));

/// The settings of authentication. Each field is the kube-apiserver flag of the same name.
#[derive(Clone, Debug, Default)]
pub struct AuthenticationConfig {
    /// A CSV file of static bearer tokens.
    pub token_auth_file: Option<PathBuf>,
    /// Whether a request without credentials is served as `system:anonymous`.
    pub anonymous_auth: bool,
    /// The accepted issuers of service account tokens. New tokens name the first one.
    pub service_account_issuer: Vec<String>,
    /// PEM files of keys that verify service account tokens.
    pub service_account_key_file: Vec<PathBuf>,
    /// The PEM file of the key that signs service account tokens. By default, a key is derived from the cluster's
    /// secret.
    pub service_account_signing_key_file: Option<PathBuf>,
    /// The audiences of this API server. If the list is empty, the issuers are used.
    pub api_audiences: Vec<String>,
    /// The longest lifetime of a requested token. Zero means that there is no limit.
    pub service_account_max_token_expiration: Duration,
    /// Whether the token that the ServiceAccount plugin mounts stays valid for a year.
    pub service_account_extend_token_expiration: bool,
    /// Whether a legacy token is valid only while its Secret and its ServiceAccount exist.
    pub service_account_lookup: bool,
    /// Overrides the `jwks_uri` in the OpenID discovery document.
    pub service_account_jwks_uri: Option<String>,
}

/// Checks credentials against the cluster's keys and its stored objects.
pub struct Authenticator {
    config: AuthenticationConfig,
    token_key: hmac::Key,
    token_file: TokenFile,
    keys: jwt::Keys,
    reader: Reader,
    cluster_clock: Clock,
    /// Credentials expire by the system clock, so that advancing the cluster's clock does not lock clients out.
    system_clock: Clock,
    token_cache: TokenCache,
    pub(crate) used_secrets: UsedSecrets,
}

impl Authenticator {
    pub(crate) fn new(
        config: AuthenticationConfig,
        token_key: hmac::Key,
        reader: Reader,
        cluster_clock: Clock,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            token_file: config.token_auth_file.as_deref().map(TokenFile::read).transpose()?.unwrap_or_default(),
            keys: jwt::Keys::new(&config, token_key.clone())?,
            config,
            token_key,
            reader,
            cluster_clock,
            system_clock: Clock::system(),
            token_cache: TokenCache::default(),
            used_secrets: UsedSecrets::default(),
        })
    }

    /// Returns the audiences of this API server. A token must have one of them to be accepted.
    pub(crate) fn audiences(&self) -> &[String] {
        let AuthenticationConfig { api_audiences, service_account_issuer, .. } = &self.config;
        if api_audiences.is_empty() { service_account_issuer } else { api_audiences }
    }

    /// Signs a token for this user. It stays valid until the cluster's secret changes.
    pub fn token_for(&self, user: &User) -> String {
        token::sign(&self.token_key, token::KUBECONFIG, user)
    }

    /// Signs the token for a stored Secret of type `kubernetes.io/service-account-token`.
    pub fn token_for_secret(&self, secret: &ObjectKey) -> Result<String> {
        token_secret::issue(self, secret)
    }

    /// Authenticates a bearer token. Returns `None` if it is invalid or is not meant for this server.
    pub fn token_user(&self, token: &str) -> Option<Arc<User>> {
        bearer::authenticate(self, token)
    }

    /// Returns the user of a connection's client certificate, if it was verified and has not expired since.
    pub fn certificate_user<'a>(&self, peer: Option<&'a ClientCertificate>) -> Option<&'a Arc<User>> {
        let ClientCertificate::Verified { user, expiry } = peer? else { return None };
        (self.system_clock.now().unix_seconds() <= *expiry).then_some(user)
    }

    /// The user of a request without credentials, unless such requests are refused.
    pub fn anonymous_user(&self) -> Option<Arc<User>> {
        self.config.anonymous_auth.then(|| ANONYMOUS.clone())
    }

    /// The OpenID discovery document and the key set. `None` if the issuer is not a URL that OpenID allows.
    pub fn openid_documents(&self, host: &str) -> Option<(Value, Value)> {
        service_account::openid_documents(self, host)
    }

    /// The bootstrap tokens that earlier starts made for `bootstrap.kubeconfig`.
    pub fn own_bootstrap_tokens(&self) -> OwnBootstrapTokens {
        bootstrap_token::own::find(self)
    }

    /// Generates a token for `bootstrap.kubeconfig`. It is valid once the caller has stored its Secret.
    pub fn new_bootstrap_token(&self) -> anyhow::Result<NewBootstrapToken> {
        bootstrap_token::own::generate(self.system_clock.now())
    }
}
