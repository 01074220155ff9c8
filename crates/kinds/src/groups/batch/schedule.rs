//! The cron syntax that Kubernetes accepts, which is narrower than most libraries': no `L`, `W`, `#` or weekday 7.

use std::ops::RangeInclusive;

const MONTHS: &[&str] = &["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
const WEEKDAYS: &[&str] = &["sun", "mon", "tue", "wed", "thu", "fri", "sat"];
const FIELDS: [(&str, RangeInclusive<u32>, &[&str]); 5] = [
    ("minute", 0..=59, &[]),
    ("hour", 0..=23, &[]),
    ("day", 1..=31, &[]),
    ("month", 1..=12, MONTHS),
    ("weekday", 0..=6, WEEKDAYS),
];

/// At most one fault.
pub(super) fn check(schedule: &str) -> Vec<String> {
    let fault = if let Some(period) = schedule.strip_prefix("@every ") {
        (!is_duration(period)).then(|| "@every needs a duration, such as 1h30m".to_owned())
    } else if let Some(name) = schedule.strip_prefix('@') {
        let known = ["yearly", "annually", "monthly", "weekly", "daily", "midnight", "hourly"];
        (!known.contains(&name)).then(|| format!("unrecognized descriptor: {schedule}"))
    } else if schedule.split_whitespace().count() != FIELDS.len() {
        Some("expected exactly 5 fields".to_owned())
    } else {
        schedule.split_whitespace().zip(&FIELDS).find_map(|(field, (what, range, names))| {
            let wrong = field.split(',').find(|term| !term.is_empty() && !is_term(term, range, names))?;
            Some(format!("{wrong:?} is not a {what}, or a range of them, from {} to {}", range.start(), range.end()))
        })
    };
    fault.into_iter().collect()
}

fn is_term(term: &str, range: &RangeInclusive<u32>, names: &[&str]) -> bool {
    let number = |text: &str| {
        let named = names.iter().zip(range.clone()).find(|(name, _)| name.eq_ignore_ascii_case(text));
        named.map(|(_, number)| number).or(text.parse().ok()).filter(|number| range.contains(number))
    };
    let (span, step) = term.split_once('/').unwrap_or((term, "1"));
    let (low, high) = span.split_once('-').unwrap_or((span, span));
    let spans = matches!(low, "*" | "?") || number(low).zip(number(high)).is_some_and(|(low, high)| low <= high);
    spans && step.parse::<u64>().is_ok_and(|step| step > 0)
}

fn is_duration(text: &str) -> bool {
    let text = text.strip_prefix(['+', '-']).unwrap_or(text);
    let numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut units = text.split(numeric).filter(|unit| !unit.is_empty());
    let mut numbers = text.split(|c| !numeric(c)).filter(|number| !number.is_empty());
    text == "0"
        || (text.starts_with(numeric)
            && !text.ends_with(numeric)
            && units.all(|unit| matches!(unit, "ns" | "us" | "µs" | "ms" | "s" | "m" | "h"))
            && numbers.all(|number| number.parse::<f64>().is_ok()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_standard_syntax_passes() {
        for valid in ["* * * * *", "*/5 1-3,7 ? JAN-mar sun", "5/10 * * * *", "@daily", "@every 1h30m"] {
            assert!(check(valid).is_empty(), "{valid}");
        }
        for invalid in [
            "* * * *",
            "* * * * * *",
            "60 * * * *",
            "* * L * *",
            "* * * * 7",
            "*/0 * * * *",
            "3-1 * * * *",
            "@reboot",
            "@every 1d",
        ] {
            assert_eq!(check(invalid).len(), 1, "{invalid}");
        }
    }
}
