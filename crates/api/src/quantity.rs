//! Amounts of CPU, memory and the like: `500m`, `1.5Gi`, `1e3`.

use std::cmp::Ordering;
use std::fmt;
use std::ops::{Add, AddAssign, Sub};
use std::str::FromStr;

const NANO: i128 = 1_000_000_000;
/// From 10^-9 to 10^18, in steps of a thousand.
const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const BINARY_SUFFIXES: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
/// Digits beyond these only decide rounding, so that the rest fit in 128 bits.
const SIGNIFICANT_DIGITS: usize = 39;
const SIGNIFICANT_DIGITS_BEFORE_BINARY_SUFFIX: usize = 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Notation {
    #[default]
    Decimal,
    Binary,
    Exponent,
}

/// An exact amount, to a billionth. It displays in canonical form, in the notation that it was written in.
#[derive(Clone, Copy, Debug, Default)]
pub struct Quantity {
    nanos: i128,
    notation: Notation,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a quantity: write a number with an optional suffix, such as 500m, 2, 1.5Gi or 129e6")]
pub struct QuantityError(String);

impl Quantity {
    pub const ZERO: Self = Self::from_units(0);

    pub const fn from_units(units: i64) -> Self {
        Self { nanos: units as i128 * NANO, notation: Notation::Decimal }
    }

    pub const fn from_millis(millis: i64) -> Self {
        Self { nanos: millis as i128 * 1_000_000, notation: Notation::Decimal }
    }

    /// Whole units that display with binary suffixes.
    pub const fn from_bytes(bytes: i64) -> Self {
        Self { nanos: bytes as i128 * NANO, notation: Notation::Binary }
    }

    /// Whole units, rounded away from zero and saturating.
    pub fn units(self) -> i64 {
        saturate(divide_away_from_zero(self.nanos, NANO))
    }

    /// Thousandths, rounded away from zero and saturating.
    pub fn millis(self) -> i64 {
        saturate(divide_away_from_zero(self.nanos, 1_000_000))
    }

    pub fn approximate(self) -> f64 {
        self.nanos as f64 / NANO as f64
    }

    pub fn rounded_to_millis(self) -> Self {
        Self { nanos: divide_away_from_zero(self.nanos, 1_000_000).saturating_mul(1_000_000), ..self }
    }

    pub fn is_zero(self) -> bool {
        self.nanos == 0
    }

    pub fn is_negative(self) -> bool {
        self.nanos < 0
    }

    pub fn is_whole(self) -> bool {
        self.nanos % NANO == 0
    }
}

fn divide_away_from_zero(value: i128, divisor: i128) -> i128 {
    value / divisor + (value % divisor).signum()
}

fn saturate(value: i128) -> i64 {
    value.try_into().unwrap_or(if value < 0 { i64::MIN } else { i64::MAX })
}

/// The notation of a suffix, with its power of ten and its power of 1024.
fn parse_suffix(suffix: &str) -> Option<(Notation, i64, u32)> {
    if let Some((power, _)) = (-9..).step_by(3).zip(DECIMAL_SUFFIXES).find(|(_, each)| *each == suffix) {
        return Some((Notation::Decimal, power, 0));
    }
    if let Some((power, _)) = (0..).zip(BINARY_SUFFIXES).find(|(_, each)| *each == suffix) {
        return Some((Notation::Binary, 0, power));
    }
    let exponent: i32 = suffix.strip_prefix(['e', 'E'])?.parse().ok()?;
    Some((Notation::Exponent, exponent.into(), 0))
}

/// The digits with which the text begins, and the rest.
fn leading_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

fn parse(text: &str) -> Option<Quantity> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (whole, rest) = leading_digits(unsigned);
    let (fraction, suffix) = rest.strip_prefix('.').map_or(("", rest), leading_digits);
    if text.is_empty() {
        return None;
    }
    let (notation, tens, kibis) = parse_suffix(suffix)?;

    let most = if kibis == 0 { SIGNIFICANT_DIGITS } else { SIGNIFICANT_DIGITS_BEFORE_BINARY_SUFFIX };
    let (mut kept, mut dropped, mut is_inexact) = (0_i128, 0, false);
    for (place, digit) in whole.bytes().chain(fraction.bytes()).skip_while(|digit| *digit == b'0').enumerate() {
        match kept.checked_mul(10).and_then(|tens| tens.checked_add((digit - b'0').into())) {
            Some(longer) if place < most && dropped == 0 => kept = longer,
            _ => (dropped, is_inexact) = (dropped + 1, is_inexact || digit != b'0'),
        }
    }
    let mantissa = kept.saturating_add(is_inexact.into());
    let mantissa = mantissa.saturating_mul(1024_i128.pow(kibis));

    let shift = tens + 9 + dropped - fraction.len() as i64;
    let scale = 10_i128.saturating_pow(shift.unsigned_abs().min(40) as u32);
    let mut nanos = if shift < 0 { divide_away_from_zero(mantissa, scale) } else { mantissa.saturating_mul(scale) };
    if notation == Notation::Binary {
        nanos = nanos.min(i128::from(i64::MAX) * NANO);
    }
    Some(Quantity { nanos: if text.starts_with('-') { -nanos } else { nanos }, notation })
}

impl FromStr for Quantity {
    type Err = QuantityError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        parse(text.trim()).ok_or_else(|| QuantityError(text.to_owned()))
    }
}

/// Divides by `base` while that is exact, at most `most` times. Returns what is left and the count.
fn factor_out(mut value: i128, base: i128, most: usize) -> (i128, usize) {
    let mut count = 0;
    while count < most && value % base == 0 {
        (value, count) = (value / base, count + 1);
    }
    (value, count)
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.notation {
            _ if self.is_zero() => f.write_str("0"),
            Notation::Binary if self.is_whole() && self.nanos.unsigned_abs() >= 1024 * NANO.unsigned_abs() => {
                let (mantissa, step) = factor_out(self.nanos / NANO, 1024, BINARY_SUFFIXES.len() - 1);
                write!(f, "{mantissa}{}", BINARY_SUFFIXES[step])
            }
            Notation::Exponent => match factor_out(self.nanos, 1000, usize::MAX) {
                (mantissa, 3) => write!(f, "{mantissa}"),
                (mantissa, step) => write!(f, "{mantissa}e{}", step as i64 * 3 - 9),
            },
            Notation::Binary | Notation::Decimal => {
                let (mantissa, step) = factor_out(self.nanos, 1000, DECIMAL_SUFFIXES.len() - 1);
                write!(f, "{mantissa}{}", DECIMAL_SUFFIXES[step])
            }
        }
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.nanos == other.nanos
    }
}

impl Eq for Quantity {}

impl PartialOrd for Quantity {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Quantity {
    fn cmp(&self, other: &Self) -> Ordering {
        self.nanos.cmp(&other.nanos)
    }
}

/// A sum keeps the notation of its first term that is not zero.
impl Add for Quantity {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let notation = if self.is_zero() { other.notation } else { self.notation };
        Self { nanos: self.nanos.saturating_add(other.nanos), notation }
    }
}

impl AddAssign for Quantity {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for Quantity {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.add(Self { nanos: other.nanos.saturating_neg(), ..other })
    }
}

impl serde::Serialize for Quantity {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> serde::Deserialize<'de> for Quantity {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::String(text) => text.parse(),
            number => number.to_string().parse(),
        }
        .map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quantity(text: &str) -> Quantity {
        text.parse().unwrap()
    }

    #[test]
    fn quantities_display_in_canonical_form() {
        for (given, canonical) in [
            ("0.5", "500m"),
            ("2000m", "2"),
            ("1024Mi", "1Gi"),
            ("1.5Gi", "1536Mi"),
            ("0.5Ki", "512"),
            ("1000M", "1G"),
            ("129e6", "129e6"),
            ("1E4", "10e3"),
            ("1E", "1E"),
            ("-0.0", "0"),
            ("0.0000000001", "1n"),
            ("1e-2000000000", "1e-9"),
            ("9Ei", "9223372036854775807"),
        ] {
            assert_eq!(quantity(given).to_string(), canonical, "{given}");
        }
    }

    #[test]
    fn a_canonical_form_with_many_digits_keeps_its_value() {
        for text in ["1.52Ei", "1e40", "-999999999999999999999999999.999999999999"] {
            assert_eq!(quantity(&quantity(text).to_string()), quantity(text), "{text}");
        }
    }

    #[test]
    fn other_text_is_refused() {
        for text in ["", "1GB", "1.2.3", "1 Gi", "1e", "--1", "1e99999999999"] {
            assert!(text.parse::<Quantity>().is_err(), "{text}");
        }
    }

    #[test]
    fn whole_numbers_round_up_and_saturate() {
        assert_eq!(quantity("1001m").units(), 2);
        assert_eq!(quantity("100u").millis(), 1);
        assert_eq!(quantity("1e2000000000").millis(), i64::MAX);
        assert_eq!((Quantity::ZERO + quantity("1Gi") - quantity("512Mi")).to_string(), "512Mi");
    }
}
