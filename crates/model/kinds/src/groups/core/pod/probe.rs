//! The rules for probes and life-cycle hooks.

use crate::toolkit::syntax::{broken, made_of};
use crate::toolkit::{At, ValueExt};

pub(super) fn validate_all(container: At, spec: At) {
    let grace = spec.value.int("terminationGracePeriodSeconds");
    container.when("lifecycle.postStart", |hook| handler(hook, grace));
    container.when("lifecycle.preStop", |hook| handler(hook, grace));
    for name in ["livenessProbe", "readinessProbe", "startupProbe"] {
        let Some(probe) = container.given(name) else { continue };
        handler(probe, grace);
        for field in ["initialDelaySeconds", "timeoutSeconds", "periodSeconds", "successThreshold", "failureThreshold"]
        {
            probe.field(field).non_negative();
        }
        probe.when("terminationGracePeriodSeconds", At::positive);
        let (threshold, grace) = (probe.field("successThreshold"), probe.field("terminationGracePeriodSeconds"));
        if name == "readinessProbe" {
            grace.invalid_if(grace.is_set(), "must not be set for readinessProbes");
        } else {
            threshold.invalid_if(threshold.int() != 1, "must be 1");
        }
    }
}

fn handler(handler: At, grace: i64) {
    match handler.choice(&["exec", "httpGet", "tcpSocket", "grpc", "sleep"]) {
        None => handler.missing("must specify a handler type"),
        Some(("exec", exec)) => exec.requires(&["command"]),
        Some(("sleep", sleep)) => sleep.field_as("seconds", "").within(0..=grace),
        Some(("httpGet", get)) => {
            get.field("port").port_or_name();
            get.field("scheme").one_of(&["HTTP", "HTTPS"]);
            for header in get.value.list("httpHeaders") {
                get.field("httpHeaders").syntax_of(header.text("name"), header_name);
            }
        }
        Some((_, connection)) => connection.field("port").port_or_name(),
    }
}

fn header_name(text: &str) -> Vec<String> {
    broken([(!made_of(text, "-"), "a valid HTTP header has only letters, digits and '-'")])
}
