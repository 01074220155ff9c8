//! Parses durations in Go's syntax.

const SECOND: i64 = 1_000_000_000;

/// Reads `1h30m` as Go's `time.ParseDuration` does, in nanoseconds.
pub fn parse_go_duration(text: &str) -> Option<i64> {
    let mut rest = text.strip_prefix(['+', '-']).unwrap_or(text);
    if rest == "0" || rest.is_empty() {
        return rest.parse().ok();
    }
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut total = 0_i128;
    while !rest.is_empty() {
        let (number, after) = rest.split_at(rest.find(|c| !is_numeric(c))?);
        let (unit, after) = after.split_at(after.find(is_numeric).unwrap_or(after.len()));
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
