//! Validates probes, lifecycle hooks and stop signals.

use crate::ValueExt;
use crate::validation::Cursor;
use crate::validation::syntax::{consists_of, failed_rules};

/// The signals of Linux, apart from the numbered real-time ones.
const LINUX_SIGNALS: &str = "ABRT ALRM BUS CHLD CLD CONT FPE HUP ILL INT IO IOT KILL PIPE POLL PROF PWR QUIT SEGV STKFLT \
    STOP SYS TERM TRAP TSTP TTIN TTOU URG USR1 USR2 VTALRM WINCH XCPU XFSZ RTMIN RTMAX";

pub(super) fn validate_all(container: Cursor, spec: Cursor) {
    let grace = spec.value.int("terminationGracePeriodSeconds");
    container.if_set("lifecycle.postStart", |hook| validate_handler(hook, grace));
    container.if_set("lifecycle.preStop", |hook| validate_handler(hook, grace));
    container.if_set("lifecycle.stopSignal", |signal| validate_stop_signal(signal, spec));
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

fn validate_stop_signal(signal: Cursor, spec: Cursor) {
    match spec.value.text("os.name") {
        _ if !spec.has("os") => signal.forbidden("may not be set for containers with empty `spec.os.name`"),
        "windows" => signal.one_of(&["SIGKILL", "SIGTERM"]),
        "linux" => {
            let mut known: Vec<String> = LINUX_SIGNALS.split(' ').map(|name| format!("SIG{name}")).collect();
            known.extend((1..=15).map(|offset| format!("SIGRTMIN+{offset}")));
            known.extend((1..=14).map(|offset| format!("SIGRTMAX-{offset}")));
            signal.one_of(&known.iter().map(String::as_str).collect::<Vec<_>>());
        }
        _ => {}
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
