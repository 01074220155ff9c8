//! The kind PriorityLevelConfiguration.

use coracle_json::Value;

use crate::column::{AGE, NAME, any, field};
use crate::row::Row;
use crate::validation::Cursor;
use crate::{ValueExt, Write};

pub(super) const ROW: Row = Row {
    name: "PriorityLevelConfiguration",
    plural: "prioritylevelconfigurations",
    defaults: &[
        ("ExemptPriorityLevelConfiguration", |exempt| default_shares(exempt, 0)),
        ("LimitedPriorityLevelConfiguration", |limited| default_shares(limited, 30)),
        ("QueuingConfiguration", |queuing| {
            for (field, default) in [("handSize", 8), ("queues", 64), ("queueLengthLimit", 50)] {
                if queuing.int(field) == 0 {
                    queuing.put(field, default);
                }
            }
        }),
    ],
    validate,
    columns: &[
        NAME,
        field("Type", "Whether its requests are limited.", "spec.type"),
        any("NominalConcurrencyShares", "Its share of the server.", |level| {
            limited_cell(level, "nominalConcurrencyShares")
        }),
        any("Queues", "How many queues it has.", |level| limited_cell(level, "limitResponse.queuing.queues")),
        any("HandSize", "How many queues a flow may use.", |level| {
            limited_cell(level, "limitResponse.queuing.handSize")
        }),
        any("QueueLengthLimit", "How long a queue may be.", |it| {
            limited_cell(it, "limitResponse.queuing.queueLengthLimit")
        }),
        AGE,
    ],
    ..super::ROW
};

fn default_shares(level: &mut Value, shares: i32) {
    level.set_default("nominalConcurrencyShares", shares);
    level.set_default("lendablePercent", 0);
}

fn limited_cell(level: &Value, path: &str) -> Value {
    level.at("spec.limited").at(path).as_i64().map_or("<none>".into(), Value::from)
}

fn validate(level: Cursor, _: Write) {
    let spec = level.field("spec");
    let r#type = level.field("spec.type");
    let is_inconsistent = (level.value.text("metadata.name") == "exempt") != (r#type.text() == "Exempt");
    r#type.invalid_if(is_inconsistent, "must be 'Exempt' if and only if `name` is 'exempt'");
    let (own, other) = match r#type.text() {
        "Exempt" => (spec.field("exempt"), spec.field("limited")),
        "Limited" => (spec.field("limited"), spec.field("exempt")),
        _ => return r#type.unsupported(&["Exempt", "Limited"]),
    };
    other.forbid_if_set("is for the other type");
    own.field("nominalConcurrencyShares").non_negative();
    own.field("lendablePercent").within(0..=100);
    own.field("borrowingLimitPercent").non_negative();
    if r#type.text() == "Limited" && own.required().is_some() {
        validate_response(own.field("limitResponse"));
    }
}

fn validate_response(response: Cursor) {
    let queuing = response.field("queuing");
    match response.value.text("type") {
        "Reject" => queuing.forbid_if_set("must be absent unless the type is Queue"),
        "Queue" if queuing.is_set() => {
            let queues = queuing.field("queues");
            let hand = queuing.field("handSize");
            queuing.field("queueLengthLimit").positive();
            queues.within(1..=10_000_000);
            // Shuffle sharding draws a hand of queues from a 60-bit hash.
            let bits = (queues.int() as f64).log2() * hand.int() as f64;
            let is_well_formed = (1..=queues.int()).contains(&hand.int()) && bits <= 60.0;
            hand.invalid_if(!is_well_formed, "must be positive, at most `queues`, and need at most 60 bits to deal");
        }
        "Queue" => queuing.missing("the type is Queue"),
        _ => response.field("type").unsupported(&["Queue", "Reject"]),
    }
}
