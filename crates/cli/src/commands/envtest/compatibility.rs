//! Which flags of kube-apiserver and etcd Coracle can do without.
//!
//! A flag that is not listed here, and that `coracle up` does not have, is refused: it could change a response.

use super::go_flags::Flag;

/// These flags configure something that Coracle does not have, or that no client can observe.
///
/// A name that ends in `-` is a prefix.
const WITHOUT_EFFECT: &[&str] = &[
    "aggregator-reject-forwarding-redirect",
    "allow-metric-labels",
    "allow-metric-labels-manifest",
    "audit-",
    "authentication-token-webhook-cache-ttl",
    "authentication-token-webhook-version",
    "authorization-webhook-cache-",
    "authorization-webhook-version",
    "contention-profiling",
    "coordinated-leadership-",
    "debug-socket-path",
    "delete-collection-workers",
    "disable-http2-serving",
    "disabled-metrics",
    "enable-aggregator-routing",
    "enable-priority-and-fairness",
    "encryption-provider-",
    "etcd-cafile",
    "etcd-certfile",
    "etcd-count-metric-poll-period",
    "etcd-db-metric-poll-interval",
    "etcd-healthcheck-timeout",
    "etcd-keyfile",
    "etcd-readycheck-timeout",
    "etcd-servers-overrides",
    "external-hostname",
    "goaway-chance",
    "http2-max-streams-per-connection",
    "kubelet-",
    "lease-reuse-duration-seconds",
    "livez-grace-period",
    "log-",
    "logging-format",
    "max-connection-bytes-per-sec",
    "max-mutating-requests-inflight",
    "peer-",
    "permit-",
    "profiling",
    "proxy-client-",
    "show-hidden-metrics-for-version",
    "shutdown-",
    "storage-",
    "strict-transport-security-directives",
    "tls-cipher-suites",
    "tls-min-version",
    "tracing-config-file",
    "v",
    "vmodule",
    "watch-cache",
    "watch-cache-sizes",
];

/// These flags are accepted only with the listed values, which describe what Coracle does anyway.
const FIXED_VALUES: &[(&str, &[&str])] = &[
    ("allow-privileged", &["true"]),
    ("emulation-forward-compatible", &["false"]),
    ("enable-bootstrap-token-auth", &["true"]),
    ("enable-garbage-collector", &["true"]),
    ("enable-logs-handler", &["false"]),
    ("etcd-compaction-interval", &["0", "0s", "5m", "5m0s"]),
    ("insecure-port", &["0"]),
    ("kubernetes-service-node-port", &["0"]),
    ("min-request-timeout", &["1800"]),
    ("request-timeout", &["60s", "1m", "1m0s"]),
    ("runtime-config-emulation-forward-compatible", &["false"]),
];

/// Admission plugins that Kubernetes has off by default, and that Coracle does not have.
pub(super) const MISSING_PLUGINS: [&str; 3] = ["AlwaysDeny", "EventRateLimit", "ImagePolicyWebhook"];

/// Checks a flag of kube-apiserver that `coracle up` does not have. The error says why Coracle cannot ignore it.
pub(super) fn check_apiserver_flag(flag: &Flag) -> Result<(), String> {
    let value = flag.value.as_deref().unwrap_or("true");
    let is_named = |name: &&str| flag.name == *name || (name.ends_with('-') && flag.name.starts_with(name));
    let is_fixed = FIXED_VALUES.iter().any(|(name, values)| flag.name == *name && values.contains(&value));
    if is_fixed || WITHOUT_EFFECT.iter().any(is_named) {
        Ok(())
    } else {
        Err("Coracle does not have that setting".to_owned())
    }
}

/// Whether this flag of etcd changes what clients of the API server see.
pub(super) fn is_visible_etcd_flag(flag: &Flag) -> bool {
    ["max-request-bytes", "auto-compaction-retention"].contains(&flag.name.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::commands::envtest::go_flags;

    #[test]
    fn only_flags_that_change_no_answer_pass() {
        let passes = |text: &str| check_apiserver_flag(&go_flags::parse([text.to_owned()].into_iter())[0]).is_ok();
        for flag in ["-v=4", "--audit-log-path=-", "--allow-privileged"] {
            assert!(passes(flag), "{flag}");
        }
        for flag in ["--allow-privileged=false", "--oidc-issuer-url=https://127.0.0.1", "--verbose"] {
            assert!(!passes(flag), "{flag}");
        }
    }
}
