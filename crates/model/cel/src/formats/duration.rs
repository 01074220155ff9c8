//! Parses the `duration` format.

use coracle_api::parse_go_duration;

const SECOND: i64 = 1_000_000_000;

/// For each unit: its short names, the prefix of its long names, and its length in nanoseconds.
const UNITS: [(&[&str], &str, i64); 8] = [
    (&["ns"], "nano", 1),
    (&["us", "µs"], "micro", 1_000),
    (&["ms"], "milli", 1_000_000),
    (&["s"], "sec", SECOND),
    (&["m"], "min", 60 * SECOND),
    (&["h", "hr"], "hour", 3600 * SECOND),
    (&["d"], "day", 86_400 * SECOND),
    (&["w", "wk"], "week", 604_800 * SECOND),
];

fn split_while(text: &str, belongs: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !belongs(c)).unwrap_or(text.len()))
}

/// Parses a duration to nanoseconds. Besides Go's syntax, the format accepts words, as in `3 days`, and ignores any
/// other text between them.
pub(crate) fn duration(text: &str) -> Option<i64> {
    if let Some(nanos) = parse_go_duration(text) {
        return Some(nanos);
    }
    let mut total = None;
    let mut rest = text;
    while let Some(start) = rest.find(|c: char| c.is_ascii_digit()) {
        let (count, after) = split_while(&rest[start..], |c| c.is_ascii_digit());
        let (unit, after) = split_while(after.trim_ascii_start(), |c| c.is_ascii_alphabetic() || c == 'µ');
        rest = after;
        if unit.is_empty() {
            continue;
        }
        let count: i64 = count.parse().ok()?;
        let unit = unit.to_ascii_lowercase();
        if let Some((.., nanos)) =
            UNITS.iter().find(|(short, long, _)| short.contains(&&*unit) || unit.starts_with(long))
        {
            total = Some(count.wrapping_mul(*nanos).wrapping_add(total.unwrap_or(0)));
        }
    }
    total
}
