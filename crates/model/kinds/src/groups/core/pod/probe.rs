//! Validates probes and lifecycle hooks.

use crate::ValueExt;
use crate::validation::Cursor;
use crate::validation::syntax::{consists_of, failed_rules};

pub(super) fn validate_all(container: Cursor, spec: Cursor) {
    let grace = spec.value.int("terminationGracePeriodSeconds");
    container.if_set("lifecycle.postStart", |hook| validate_handler(hook, grace));
    container.if_set("lifecycle.preStop", |hook| validate_handler(hook, grace));
    for name in ["livenessProbe", "readinessProbe", "startupProbe"] {
        let Some(probe) = container.field_if_set(name) else { continue };
        validate_handler(probe, grace);
        for field in ["initialDelaySeconds", "timeoutSeconds", "periodSeconds", "successThreshold", "failureThreshold"]
        {
            probe.field(field).non_negative();
        }
        probe.if_set("terminationGracePeriodSeconds", Cursor::positive);
        let threshold = probe.field("successThreshold");
        let grace = probe.field("terminationGracePeriodSeconds");
        if name == "readinessProbe" {
            grace.invalid_if(grace.is_set(), "must not be set for readinessProbes");
        } else {
            threshold.invalid_if(threshold.int() != 1, "must be 1");
        }
    }
}

fn validate_handler(handler: Cursor, grace: i64) {
    match handler.union_member(&["exec", "httpGet", "tcpSocket", "grpc", "sleep"]) {
        None => handler.missing("must specify a handler type"),
        Some(("exec", exec)) => exec.require_fields(&["command"]),
        Some(("sleep", sleep)) => sleep.field_as("seconds", "").within(0..=grace),
        Some(("httpGet", get)) => {
            get.field("port").port_or_name();
            get.field("scheme").one_of(&["HTTP", "HTTPS"]);
            for header in get.value.list("httpHeaders") {
                get.field("httpHeaders").check_syntax_of(header.text("name"), header_name);
            }
        }
        Some((_, connection)) => connection.field("port").port_or_name(),
    }
}

fn header_name(text: &str) -> Vec<String> {
    failed_rules(&[(!consists_of(text, "-"), "a valid HTTP header has only letters, digits and '-'")])
}
