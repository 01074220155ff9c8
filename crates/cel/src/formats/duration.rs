//! Durations, in nanoseconds.

const SECOND: i64 = 1_000_000_000;

/// Each unit's short names, the beginning of its long names, and its length.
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

/// Reads `1h30m` as Go's `time.ParseDuration` does.
pub(crate) fn go_duration(text: &str) -> Option<i64> {
    let mut rest = text.strip_prefix(['+', '-']).unwrap_or(text);
    if rest == "0" || rest.is_empty() {
        return rest.parse().ok();
    }
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut total = 0_i128;
    while !rest.is_empty() {
        let (number, after) = split_while(rest, is_numeric);
        let (unit, after) = split_while(after, |c| !is_numeric(c));
        let unit = match unit {
            "ns" => 1,
            "us" | "µs" | "μs" => 1_000,
            "ms" => 1_000_000,
            "s" => SECOND,
            "m" => 60 * SECOND,
            "h" => 3600 * SECOND,
            _ => return None,
        };
        number.parse::<f64>().ok()?;
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        // Go reads as many digits of the fraction as fit in an int64.
        let fraction = fraction
            .get(..19)
            .filter(|digits| digits.parse::<i64>().is_ok())
            .or(fraction.get(..18))
            .unwrap_or(fraction);
        let digits = |digits: &str| if digits.is_empty() { Some(0) } else { digits.parse::<u64>().ok() };
        total += i128::from(digits(whole)?) * i128::from(unit);
        total += (digits(fraction)? as f64 * (unit as f64 / 10_u64.pow(fraction.len() as u32) as f64)) as i128;
        rest = after;
    }
    (if text.starts_with('-') { -total } else { total }).try_into().ok()
}

/// A schema's `duration` also takes words, as in `3 days`, and skips whatever else stands between them.
pub(crate) fn duration(text: &str) -> Option<i64> {
    if let Some(nanos) = go_duration(text) {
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
