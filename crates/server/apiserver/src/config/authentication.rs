//! The authentication and authorization flags. They have the same names and meanings as kube-apiserver's.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{BoolishValueParser, NonEmptyStringValueParser};
use clap::{Arg, ArgAction, Args};
use coracle_api::Result;
use coracle_registry::authn::AuthenticationConfig;

/// The flags that configure how callers are authenticated and authorized.
#[derive(Clone, Debug, Args)]
#[command(about = None, long_about = None)]
pub struct AuthenticationFlags {
    /// Accept the bearer tokens in this CSV file, whose lines are: token,user,uid,"group,group"
    #[arg(long, value_name = "FILE")]
    pub token_auth_file: Option<PathBuf>,
    /// The authorizers to use: RBAC is required, and Node lets each node access its own objects without a role
    #[arg(long, value_delimiter = ',', value_name = "MODE", default_value = "Node,RBAC", value_parser = ["Node", "RBAC"])]
    pub authorization_mode: Vec<String>,
    /// Treat a request without credentials as the user system:anonymous. If false, it gets 401
    #[arg(long, on_by_default = ())]
    pub anonymous_auth: bool,
    /// The issuer of service-account tokens; may be repeated. New tokens use the first, and all are accepted
    #[arg(long, value_name = "URL", default_value = "https://kubernetes.default.svc")]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    pub service_account_issuer: Vec<String>,
    /// Accept service-account tokens signed by the RSA or ECDSA keys in this PEM file; may be repeated
    #[arg(long, value_name = "FILE")]
    pub service_account_key_file: Vec<PathBuf>,
    /// Sign service-account tokens with the private key in this PEM file, and not with the cluster's own
    #[arg(long, value_name = "FILE", requires = "service_account_key_file")]
    pub service_account_signing_key_file: Option<PathBuf>,
    /// Accept only service-account tokens that have one of these audiences [default: the issuers]
    #[arg(long, value_delimiter = ',', value_name = "AUDIENCE")]
    pub api_audiences: Vec<String>,
    /// The longest lifetime of a service-account token; longer requests are shortened, and 0 is no limit
    #[arg(long, default_value = "0", value_name = "DURATION", value_parser = parse_max_expiration)]
    pub service_account_max_token_expiration: Duration,
    /// Keep the tokens that pods mount by default valid for a year, although they are requested for an hour
    #[arg(long, on_by_default = ())]
    pub service_account_extend_token_expiration: bool,
    /// Refuse a legacy service-account token once its Secret or its account is gone
    #[arg(long, on_by_default = ())]
    pub service_account_lookup: bool,
    /// The URL of the public keys in the OpenID discovery document [default: this server's]
    #[arg(long, value_name = "URL", value_parser = parse_https_url)]
    pub service_account_jwks_uri: Option<String>,
}

impl From<AuthenticationFlags> for AuthenticationConfig {
    fn from(flags: AuthenticationFlags) -> Self {
        Self {
            token_auth_file: flags.token_auth_file,
            anonymous_auth: flags.anonymous_auth,
            service_account_issuer: flags.service_account_issuer,
            service_account_key_file: flags.service_account_key_file,
            service_account_signing_key_file: flags.service_account_signing_key_file,
            api_audiences: flags.api_audiences,
            service_account_max_token_expiration: flags.service_account_max_token_expiration,
            service_account_extend_token_expiration: flags.service_account_extend_token_expiration,
            service_account_lookup: flags.service_account_lookup,
            service_account_jwks_uri: flags.service_account_jwks_uri,
        }
    }
}

/// Extends clap's `Arg` with Go's syntax for flags.
trait GoFlagExt {
    /// Makes this a boolean flag that defaults to true and accepts `--flag`, `--flag=true` and `--flag=false`. The unit
    /// argument exists because clap's attributes always pass a value.
    fn on_by_default(self, _: ()) -> Self;
}

impl GoFlagExt for Arg {
    fn on_by_default(self, (): ()) -> Self {
        let optional_value = self.action(ArgAction::Set).num_args(0..=1).require_equals(true).required(false);
        let parsed = optional_value.value_name("BOOL").value_parser(BoolishValueParser::new());
        parsed.default_value("true").default_missing_value("true")
    }
}

fn parse_max_expiration(text: &str) -> Result<Duration, String> {
    let limit = coracle_flags::duration(text)?;
    let is_allowed = limit.is_zero() || (3600..=1 << 32).contains(&limit.as_secs());
    if is_allowed { Ok(limit) } else { Err("must be from 1 hour to 2^32 seconds".to_owned()) }
}

fn parse_https_url(text: &str) -> Result<String, &'static str> {
    let is_https = text.parse().is_ok_and(|url: http::Uri| url.scheme_str() == Some("https"));
    if is_https { Ok(text.to_owned()) } else { Err("expected an https URL") }
}
