//! Validates a Job's spec, which is also the job template of a CronJob.

use std::collections::HashSet;

use super::is_indexed;
use crate::ValueExt;
use crate::groups::core::pod;
use crate::validation::Cursor;
use crate::validation::syntax::{consists_of, dns_subdomain, failed_rules, qualified_name};

const MAX_INDEXES: i64 = 100_000;
/// The limit on parallelism and failed indexes for a Job that has more completions than [`MAX_INDEXES`] and a
/// `backoffLimitPerIndex`.
const MAX_FOR_HIGH_COMPLETIONS: i64 = 10_000;

pub(in crate::groups::batch) fn validate(spec: Cursor) {
    let counts = [
        "parallelism",
        "completions",
        "activeDeadlineSeconds",
        "backoffLimit",
        "ttlSecondsAfterFinished",
        "backoffLimitPerIndex",
        "maxFailedIndexes",
    ];
    counts.into_iter().for_each(|field| spec.field(field).non_negative());
    spec.field("completionMode").one_of_if_set(&["NonIndexed", "Indexed"]);
    validate_indexes(spec);
    spec.if_set("managedBy", |manager| {
        manager.require_syntax(prefixed_path);
        manager.max_bytes(63);
    });
    spec.if_set("podFailurePolicy", |policy| validate_failure_policy(policy, spec));
    let replacement: &[&str] =
        if spec.has("podFailurePolicy") { &["Failed"] } else { &["Failed", "TerminatingOrFailed"] };
    spec.field("podReplacementPolicy").one_of_if_set(replacement);

    pod::spec::validate_template(spec.field("template"));
    let restart = spec.field("template.spec.restartPolicy");
    match restart.text() {
        "Always" => restart.missing("valid values: \"OnFailure\", \"Never\""),
        "OnFailure" => {
            restart.invalid_if(spec.has("podFailurePolicy"), "only \"Never\" is supported with podFailurePolicy")
        }
        _ => restart.one_of(&["OnFailure", "Never"]),
    }
}

pub(super) fn warn(spec: Cursor) {
    if is_indexed(spec.value)
        && spec.value.int("completions") > MAX_INDEXES
        && spec.value.int("parallelism") > MAX_FOR_HIGH_COMPLETIONS
    {
        spec.warn("with this many completions and this much parallelism, completedIndexes may grow too long to store");
    }
    pod::warnings::warn_about_template(spec.field("template"));
}

fn prefixed_path(text: &str) -> Vec<String> {
    match text.split_once('/').filter(|(domain, path)| !domain.is_empty() && !path.is_empty()) {
        Some((domain, path)) => {
            [dns_subdomain(domain), failed_rules(&[(!consists_of(path, "/-._~%!$&'()*+,;=:"), "must be a URL path")])]
                .concat()
        }
        None => vec!["must be a domain-prefixed path, such as \"example.com/name\"".to_owned()],
    }
}

fn validate_indexes(spec: Cursor) {
    let [completions, parallelism, per_index, max_failed] =
        ["completions", "parallelism", "backoffLimitPerIndex", "maxFailedIndexes"].map(|field| spec.field(field));
    per_index.missing_if(max_failed.is_set() && !per_index.is_set(), "when maxFailedIndexes is specified");
    if !is_indexed(spec.value) {
        let is_known = matches!(spec.value.text("completionMode"), "" | "NonIndexed");
        for field in [spec.field("successPolicy"), per_index, max_failed].into_iter().take(if is_known { 3 } else { 1 })
        {
            field.invalid_if(field.is_set(), "requires indexed completion mode");
        }
        return;
    }
    let at_most = |field: Cursor, max: i64| field.invalid_if(field.int() > max, &format!("must be at most {max}"));
    completions.missing_if(!completions.is_set(), "when completion mode is Indexed");
    at_most(parallelism, MAX_INDEXES);
    at_most(max_failed, MAX_INDEXES);
    if completions.is_set() && max_failed.is_set() {
        at_most(max_failed, completions.int());
    }
    if completions.int() > MAX_INDEXES && per_index.is_set() {
        max_failed.missing_if(!max_failed.is_set(), "must be specified when completions is above 100000");
        at_most(parallelism, MAX_FOR_HIGH_COMPLETIONS);
        at_most(max_failed, MAX_FOR_HIGH_COMPLETIONS);
    }
    spec.if_set("successPolicy", |policy| validate_success_policy(policy, completions.int()));
}

fn validate_success_policy(policy: Cursor, completions: i64) {
    policy.field("rules").required().into_iter().for_each(|rules| rules.max_items(20));
    for rule in policy.items_at("rules") {
        rule.missing_if(rule.is_empty(), "at least one of succeededCount or succeededIndexes must be specified");
        let listed = rule.field("succeededIndexes");
        let count = rule.field("succeededCount");
        listed.max_bytes(64 * 1024);
        let total = validate_index_list(listed, completions);
        count.non_negative();
        count.invalid_if(count.is_set() && count.int() > completions, "must not be more than completions");
        count.invalid_if(listed.is_set() && count.int() > total, "must not be more than the indexes that are listed");
    }
}

/// Parses a list of indexes such as `1,3-5`. Returns `None` unless they increase and stay below `completions`.
pub(super) fn intervals(text: &str, completions: i64) -> Option<Vec<(i64, i64)>> {
    let mut floor = 0;
    let interval = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let first: i64 = first.parse().ok()?;
        let last: i64 = last.parse().ok()?;
        (floor <= first && (first < last || !part.contains('-')) && last < completions).then(|| {
            floor = last + 1;
            (first, last)
        })
    };
    text.split(',').filter(|_| !text.is_empty()).map(interval).collect()
}

/// Validates a list of indexes, and returns how many it contains.
pub(super) fn validate_index_list(list: Cursor, completions: i64) -> i64 {
    let intervals = intervals(list.text(), completions);
    list.invalid_if(intervals.is_none(), "must be rising indexes below completions, such as 1,3-5");
    intervals.into_iter().flatten().map(|(first, last)| last - first + 1).sum()
}

fn validate_failure_policy(policy: Cursor, spec: Cursor) {
    policy.field("rules").max_items(20);
    let lists = ["template.spec.containers", "template.spec.initContainers"];
    let containers: HashSet<_> =
        lists.iter().flat_map(|list| spec.value.list(list)).map(|each| each.text("name")).collect();
    for rule in policy.items_at("rules") {
        let action = rule.field("action");
        action.require_one_of(&["Count", "FailIndex", "FailJob", "Ignore"]);
        let unlimited = action.text() == "FailIndex" && !spec.has("backoffLimitPerIndex");
        action.invalid_if(unlimited, "requires the backoffLimitPerIndex to be set");
        rule.if_set("onExitCodes", |codes| validate_exit_codes(codes, &containers));
        rule.field("onPodConditions").max_items(20);
        for pattern in rule.items_at("onPodConditions") {
            pattern.field("type").check_syntax(qualified_name);
            pattern.field("status").one_of(&["False", "True", "Unknown"]);
        }
        let one = rule.has("onExitCodes") == rule.field("onPodConditions").is_empty();
        rule.invalid_if(!one, "must specify exactly one of onExitCodes and onPodConditions");
    }
}

fn validate_exit_codes(codes: Cursor, containers: &HashSet<&str>) {
    codes.field("operator").require_one_of(&["In", "NotIn"]);
    codes.if_set("containerName", |name| name.invalid_if(!containers.contains(name.text()), "must name a container"));
    let values = codes.field("values");
    let mut seen = HashSet::new();
    values.invalid_if(values.is_empty(), "at least one value is required");
    values.max_items(255);
    for code in values.items() {
        code.invalid_if(code.int() == 0 && codes.value.text("operator") == "In", "must not be 0 for the In operator");
        code.unique_by(code.int(), &mut seen);
    }
    values.invalid_if(!values.items().map(Cursor::int).is_sorted(), "must be ordered");
}
