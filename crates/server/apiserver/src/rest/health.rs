//! `/healthz`, `/livez` and `/readyz`, with the checks that kube-apiserver has.

use std::collections::BTreeSet;
use std::fmt::Write;

use super::{Reply, RestRequest};

/// The first path segments of the health endpoints.
pub(super) const PROBES: [&str; 3] = ["healthz", "livez", "readyz"];

/// The start-up checks of kube-apiserver. Coracle finishes starting before it serves any request, so they always pass.
/// They exist for scripts that query one by name.
const START_UP_CHECKS: [&str; 28] = [
    "poststarthook/start-apiserver-admission-initializer",
    "poststarthook/generic-apiserver-start-informers",
    "poststarthook/priority-and-fairness-config-consumer",
    "poststarthook/priority-and-fairness-filter",
    "poststarthook/storage-object-count-tracker-hook",
    "poststarthook/start-apiextensions-informers",
    "poststarthook/start-apiextensions-controllers",
    "poststarthook/crd-informer-synced",
    "poststarthook/start-system-namespaces-controller",
    "poststarthook/start-cluster-authentication-info-controller",
    "poststarthook/start-kube-apiserver-identity-lease-controller",
    "poststarthook/start-kube-apiserver-identity-lease-garbage-collector",
    "poststarthook/start-legacy-token-tracking-controller",
    "poststarthook/start-service-ip-repair-controllers",
    "poststarthook/rbac/bootstrap-roles",
    "poststarthook/scheduling/bootstrap-system-priority-classes",
    "poststarthook/priority-and-fairness-config-producer",
    "poststarthook/bootstrap-controller",
    "poststarthook/start-kubernetes-service-cidr-controller",
    "poststarthook/start-kube-aggregator-informers",
    "poststarthook/apiservice-status-local-available-controller",
    "poststarthook/apiservice-status-remote-available-controller",
    "poststarthook/apiservice-registration-controller",
    "poststarthook/apiservice-discovery-controller",
    "poststarthook/kube-apiserver-autoregistration",
    "autoregister-completion",
    "poststarthook/apiservice-openapi-controller",
    "poststarthook/apiservice-openapiv3-controller",
];

/// Returns the names of a probe's checks.
pub(super) fn checks(probe: &str) -> impl Iterator<Item = &'static str> {
    let is_readiness = probe == "readyz";
    let readiness = ["etcd-readiness", "informer-sync"].into_iter().filter(move |_| is_readiness);
    ["ping", "log", "etcd"]
        .into_iter()
        .chain(readiness)
        .chain(START_UP_CHECKS)
        .chain(is_readiness.then_some("shutdown"))
}

/// Runs one check, or all of the probe's checks if `check` is empty. Returns `None` if there is no such check.
pub(super) fn handle(call: &RestRequest, probe: &str, check: &str) -> Option<Reply> {
    // Liveness ignores store failures. If the disk is full, a restart would not help, and it would stop reads too.
    let failure = call.registry.reader().failure().borrow().clone().filter(|_| probe != "livez");
    let failure_of = |check: &str| failure.as_ref().filter(|_| check.starts_with("etcd"));
    if !check.is_empty() {
        return checks(probe).any(|known| known == check).then(|| match failure_of(check) {
            Some(error) => Reply::text(format!("internal server error: {error}\n")).with_code(500),
            None => Reply::text("ok"),
        });
    }
    let mut excluded: BTreeSet<String> = call.query.all("exclude").into_iter().collect();
    let mut report = String::new();
    let mut has_failed = false;
    for check in checks(probe) {
        let _ = if excluded.remove(check) {
            writeln!(report, "[+]{check} excluded: ok")
        } else if failure_of(check).is_some() {
            has_failed = true;
            // Anonymous callers may read this report, so the reason is given only at the check's own path.
            writeln!(report, "[-]{check} failed: reason withheld")
        } else {
            writeln!(report, "[+]{check} ok")
        };
    }
    if !excluded.is_empty() {
        let names: Vec<String> = excluded.iter().map(|name| format!("{name:?}")).collect();
        let _ = writeln!(report, "warn: some health checks cannot be excluded: no matches for {}", names.join(","));
    }
    Some(match (has_failed, call.query.flag("verbose")) {
        (true, _) => Reply::text(format!("{report}{probe} check failed\n")).with_code(500),
        (false, Some(_)) => Reply::text(format!("{report}{probe} check passed\n")),
        (false, None) => Reply::text("ok"),
    })
}
