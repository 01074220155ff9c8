//! PriorityLevelConfiguration.

use coracle_json::Value;

use crate::Write;
use crate::toolkit::column::{AGE, NAME, any, field};
use crate::toolkit::{At, Row, ValueExt};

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
        any("NominalConcurrencyShares", "Its share of the server.", |level| limit(level, "nominalConcurrencyShares")),
        any("Queues", "How many queues it has.", |level| limit(level, "limitResponse.queuing.queues")),
        any("HandSize", "How many queues a flow may use.", |level| limit(level, "limitResponse.queuing.handSize")),
        any("QueueLengthLimit", "How long a queue may be.", |it| limit(it, "limitResponse.queuing.queueLengthLimit")),
        AGE,
    ],
    ..super::ROW
};

fn default_shares(level: &mut Value, shares: i32) {
    level.set_default("nominalConcurrencyShares", shares);
    level.set_default("lendablePercent", 0);
}

fn limit(level: &Value, path: &str) -> Value {
    level.at("spec.limited").at(path).as_i64().map_or("<none>".into(), Value::from)
}

fn validate(level: At, _: Write) {
    let (spec, r#type) = (level.field("spec"), level.field("spec.type"));
    let torn = (level.value.text("metadata.name") == "exempt") != (r#type.text() == "Exempt");
    r#type.invalid_if(torn, "must be 'Exempt' if and only if `name` is 'exempt'");
    let (own, other) = match r#type.text() {
        "Exempt" => (spec.field("exempt"), spec.field("limited")),
        "Limited" => (spec.field("limited"), spec.field("exempt")),
        _ => return r#type.unsupported(&["Exempt", "Limited"]),
    };
    other.absent("is for the other type");
    own.field("nominalConcurrencyShares").non_negative();
    own.field("lendablePercent").within(0..=100);
    own.field("borrowingLimitPercent").non_negative();
    if r#type.text() == "Limited" && own.required().is_some() {
        response(own.field("limitResponse"));
    }
}

fn response(response: At) {
    let queuing = response.field("queuing");
    match response.value.text("type") {
        "Reject" => queuing.absent("must be absent unless the type is Queue"),
        "Queue" if queuing.is_set() => {
            let (queues, hand) = (queuing.field("queues"), queuing.field("handSize"));
            queuing.field("queueLengthLimit").positive();
            queues.within(1..=10_000_000);
            // A hand is dealt from a 60-bit hash.
            let bits = (queues.int() as f64).log2() * hand.int() as f64;
            let fits = (1..=queues.int()).contains(&hand.int()) && bits <= 60.0;
            hand.invalid_if(!fits, "must be positive, at most `queues`, and need at most 60 bits to deal");
        }
        "Queue" => queuing.missing("the type is Queue"),
        _ => response.field("type").unsupported(&["Queue", "Reject"]),
    }
}
