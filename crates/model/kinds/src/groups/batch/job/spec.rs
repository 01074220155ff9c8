//! The rules for a job's spec, which a CronJob's template shares.

use std::collections::HashSet;

use super::is_indexed;
use crate::groups::core::pod;
use crate::toolkit::syntax::{broken, dns_subdomain, made_of, qualified_name};
use crate::toolkit::{At, ValueExt};

const MOST_INDEXES: i64 = 100_000;
/// For a job with more completions than that, and a limit for each index.
const MOST_OF_HUGE_JOB: i64 = 10_000;

pub(in crate::groups::batch) fn validate(spec: At) {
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
    spec.field("completionMode").maybe_one_of(&["NonIndexed", "Indexed"]);
    indexes(spec);
    spec.when("managedBy", |manager| {
        manager.needs(prefixed_path);
        manager.max_bytes(63);
    });
    spec.when("podFailurePolicy", |policy| failure_policy(policy, spec));
    let replacement: &[&str] =
        if spec.has("podFailurePolicy") { &["Failed"] } else { &["Failed", "TerminatingOrFailed"] };
    spec.field("podReplacementPolicy").maybe_one_of(replacement);

    pod::spec::template(spec.field("template"));
    let restart = spec.field("template.spec.restartPolicy");
    match restart.text() {
        "Always" => restart.missing("valid values: \"OnFailure\", \"Never\""),
        "OnFailure" => {
            restart.invalid_if(spec.has("podFailurePolicy"), "only \"Never\" is supported with podFailurePolicy")
        }
        _ => restart.one_of(&["OnFailure", "Never"]),
    }
}

pub(super) fn warn(spec: At) {
    if is_indexed(spec.value)
        && spec.value.int("completions") > MOST_INDEXES
        && spec.value.int("parallelism") > MOST_OF_HUGE_JOB
    {
        spec.advise(
            "with this many completions and this much parallelism, completedIndexes may grow too long to store",
        );
    }
    pod::warnings::template(spec.field("template"));
}

fn prefixed_path(text: &str) -> Vec<String> {
    match text.split_once('/').filter(|(domain, path)| !domain.is_empty() && !path.is_empty()) {
        Some((domain, path)) => {
            [dns_subdomain(domain), broken([(!made_of(path, "/-._~%!$&'()*+,;=:"), "must be a URL path")])].concat()
        }
        None => vec!["must be a domain-prefixed path, such as \"example.com/name\"".to_owned()],
    }
}

fn indexes(spec: At) {
    let [completions, parallelism, per_index, most_failed] =
        ["completions", "parallelism", "backoffLimitPerIndex", "maxFailedIndexes"].map(|field| spec.field(field));
    per_index.missing_if(most_failed.is_set() && !per_index.is_set(), "when maxFailedIndexes is specified");
    if !is_indexed(spec.value) {
        let is_known = matches!(spec.value.text("completionMode"), "" | "NonIndexed");
        for field in
            [spec.field("successPolicy"), per_index, most_failed].into_iter().take(if is_known { 3 } else { 1 })
        {
            field.invalid_if(field.is_set(), "requires indexed completion mode");
        }
        return;
    }
    let at_most = |field: At, most: i64| field.invalid_if(field.int() > most, &format!("must be at most {most}"));
    completions.missing_if(!completions.is_set(), "when completion mode is Indexed");
    at_most(parallelism, MOST_INDEXES);
    at_most(most_failed, MOST_INDEXES);
    if completions.is_set() && most_failed.is_set() {
        at_most(most_failed, completions.int());
    }
    if completions.int() > MOST_INDEXES && per_index.is_set() {
        most_failed.missing_if(!most_failed.is_set(), "must be specified when completions is above 100000");
        at_most(parallelism, MOST_OF_HUGE_JOB);
        at_most(most_failed, MOST_OF_HUGE_JOB);
    }
    spec.when("successPolicy", |policy| success_policy(policy, completions.int()));
}

fn success_policy(policy: At, completions: i64) {
    policy.field("rules").required().into_iter().for_each(|rules| rules.max_items(20));
    for rule in policy.each("rules") {
        rule.missing_if(rule.is_empty(), "at least one of succeededCount or succeededIndexes must be specified");
        let (listed, count) = (rule.field("succeededIndexes"), rule.field("succeededCount"));
        listed.max_bytes(64 * 1024);
        let total = index_list(listed, completions);
        count.non_negative();
        count.invalid_if(count.is_set() && count.int() > completions, "must not be more than completions");
        count.invalid_if(listed.is_set() && count.int() > total, "must not be more than the indexes that are listed");
    }
}

/// The intervals of a list such as `1,3-5`, if it rises and stays below `completions`.
pub(super) fn intervals(text: &str, completions: i64) -> Option<Vec<(i64, i64)>> {
    let mut floor = 0;
    let interval = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let (first, last): (i64, i64) = (first.parse().ok()?, last.parse().ok()?);
        (floor <= first && (first < last || !part.contains('-')) && last < completions).then(|| {
            floor = last + 1;
            (first, last)
        })
    };
    text.split(',').filter(|_| !text.is_empty()).map(interval).collect()
}

/// Checks a list of indexes, and counts them.
pub(super) fn index_list(list: At, completions: i64) -> i64 {
    let intervals = intervals(list.text(), completions);
    list.invalid_if(intervals.is_none(), "must be rising indexes below completions, such as 1,3-5");
    intervals.into_iter().flatten().map(|(first, last)| last - first + 1).sum()
}

fn failure_policy(policy: At, spec: At) {
    policy.field("rules").max_items(20);
    let lists = ["template.spec.containers", "template.spec.initContainers"];
    let containers: HashSet<_> =
        lists.iter().flat_map(|list| spec.value.list(list)).map(|each| each.text("name")).collect();
    for rule in policy.each("rules") {
        let action = rule.field("action");
        action.needs_one_of(&["Count", "FailIndex", "FailJob", "Ignore"]);
        let unlimited = action.text() == "FailIndex" && !spec.has("backoffLimitPerIndex");
        action.invalid_if(unlimited, "requires the backoffLimitPerIndex to be set");
        rule.when("onExitCodes", |codes| exit_codes(codes, &containers));
        rule.field("onPodConditions").max_items(20);
        for pattern in rule.each("onPodConditions") {
            pattern.field("type").syntax(qualified_name);
            pattern.field("status").one_of(&["False", "True", "Unknown"]);
        }
        let one = rule.has("onExitCodes") == rule.field("onPodConditions").is_empty();
        rule.invalid_if(!one, "must specify exactly one of onExitCodes and onPodConditions");
    }
}

fn exit_codes(codes: At, containers: &HashSet<&str>) {
    codes.field("operator").needs_one_of(&["In", "NotIn"]);
    codes.when("containerName", |name| name.invalid_if(!containers.contains(name.text()), "must name a container"));
    let (values, mut seen) = (codes.field("values"), HashSet::new());
    values.invalid_if(values.is_empty(), "at least one value is required");
    values.max_items(255);
    for code in values.items() {
        code.invalid_if(code.int() == 0 && codes.value.text("operator") == "In", "must not be 0 for the In operator");
        code.unique_by(code.int(), &mut seen);
    }
    values.invalid_if(!values.items().map(At::int).is_sorted(), "must be ordered");
}
