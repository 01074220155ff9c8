//! The flags that say who a caller can be. Their names and meanings are kube-apiserver's.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{BoolishValueParser, NonEmptyStringValueParser};
use clap::{Arg, ArgAction, Args};
use coracle_api::Result;
use coracle_registry::authn::AuthenticationConfig;

#[derive(Clone, Debug, Args)]
#[command(about = None, long_about = None)]
pub struct AuthenticationFlags {
    /// Accept the bearer tokens in this CSV file, whose lines are: token,user,uid,"group,group"
    #[arg(long, value_name = "FILE")]
    pub token_auth_file: Option<PathBuf>,
    /// RBAC, and Node to let each node reach its own objects without a role
    #[arg(long, value_delimiter = ',', value_name = "MODE", default_value = "Node,RBAC", value_parser = ["Node", "RBAC"])]
    pub authorization_mode: Vec<String>,
    /// Treat a request without credentials as the user system:anonymous. If false, it gets 401
    #[arg(long, on_by_default = ())]
    pub anonymous_auth: bool,
    /// The issuer that service-account tokens name; may be repeated. The first issues, and all are accepted
    #[arg(long, value_name = "URL", default_value = "https://kubernetes.default.svc")]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    pub service_account_issuer: Vec<String>,
    /// Accept service-account tokens signed by the RSA or ECDSA keys in this PEM file; may be repeated
    #[arg(long, value_name = "FILE")]
    pub service_account_key_file: Vec<PathBuf>,
    /// Sign service-account tokens with the private key in this PEM file, and not with the cluster's own
    #[arg(long, value_name = "FILE", requires = "service_account_key_file")]
    pub service_account_signing_key_file: Option<PathBuf>,
    /// The audiences of which a token needs one to be used here [default: the issuers]
    #[arg(long, value_delimiter = ',', value_name = "AUDIENCE")]
    pub api_audiences: Vec<String>,
    /// Shorten a service-account token that is asked for with a longer life; 0 is no limit
    #[arg(long, default_value = "0", value_name = "DURATION", value_parser = max_expiration)]
    pub service_account_max_token_expiration: Duration,
    /// Let the tokens that pods mount by default hold for a year, although they say an hour
    #[arg(long, on_by_default = ())]
    pub service_account_extend_token_expiration: bool,
    /// Refuse a legacy service-account token once its Secret or its account is gone
    #[arg(long, on_by_default = ())]
    pub service_account_lookup: bool,
    /// The address of the public keys, as OpenID discovery gives it [default: this server's]
    #[arg(long, value_name = "URL", value_parser = https_url)]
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

trait GoFlag {
    /// A boolean as Go's programs take it: `--flag`, `--flag=true` or `--flag=false`.
    fn on_by_default(self, _: ()) -> Self;
}

impl GoFlag for Arg {
    fn on_by_default(self, (): ()) -> Self {
        let optional_value = self.action(ArgAction::Set).num_args(0..=1).require_equals(true).required(false);
        let parsed = optional_value.value_name("BOOL").value_parser(BoolishValueParser::new());
        parsed.default_value("true").default_missing_value("true")
    }
}

fn max_expiration(text: &str) -> Result<Duration, String> {
    let limit = coracle_flags::duration(text)?;
    let is_allowed = limit.is_zero() || (3600..=1 << 32).contains(&limit.as_secs());
    if is_allowed { Ok(limit) } else { Err("must be from 1 hour to 2^32 seconds".to_owned()) }
}

fn https_url(text: &str) -> Result<String, &'static str> {
    let is_https = text.parse().is_ok_and(|url: http::Uri| url.scheme_str() == Some("https"));
    if is_https { Ok(text.to_owned()) } else { Err("expected an https URL") }
}
