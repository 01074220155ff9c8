//! Kubernetes quantities, which are amounts of CPU, memory and other resources, such as `500m`, `1.5Gi` or `1e3`.

mod literal;

use std::borrow::Cow;
use std::cmp::Ordering;
use std::fmt;
use std::ops::{Add, AddAssign, Sub};
use std::str::FromStr;

use literal::Literal;
pub use literal::Scaled;

const NANO: i128 = 1_000_000_000;
/// The suffixes for 10^-9 to 10^18, in steps of a thousand.
const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const BINARY_SUFFIXES: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Notation {
    #[default]
    Decimal,
    Binary,
    Exponent,
}

/// An amount that is exact to a billionth and saturates near 10^29. It displays in canonical form, in the notation
/// (decimal, binary or exponent) in which it was written.
#[derive(Clone, Copy, Debug, Default)]
pub struct Quantity {
    nanos: i128,
    notation: Notation,
}

/// The error for text that is not a quantity.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a quantity: write a number with an optional suffix, such as 500m, 2, 1.5Gi or 129e6")]
pub struct QuantityError(String);

impl Quantity {
    /// The quantity zero.
    pub const ZERO: Self = Self::from_units(0);

    /// Builds a quantity of whole units that displays with decimal suffixes.
    pub const fn from_units(units: i64) -> Self {
        Self { nanos: units as i128 * NANO, notation: Notation::Decimal }
    }

    /// Builds a quantity of thousandths that displays with decimal suffixes.
    pub const fn from_millis(millis: i64) -> Self {
        Self { nanos: millis as i128 * 1_000_000, notation: Notation::Decimal }
    }

    /// Builds a quantity of whole units that displays with binary suffixes.
    pub const fn from_bytes(bytes: i64) -> Self {
        Self { nanos: bytes as i128 * NANO, notation: Notation::Binary }
    }

    /// Returns the text that Kubernetes stores for a quantity field. That is the canonical form, except that a short
    /// number which looks canonical is kept as written: `1.234` and `1E3` are kept, while `1.5` becomes `1500m`.
    pub fn stored_form(text: &str) -> Result<Cow<'_, str>, QuantityError> {
        let trimmed = text.trim();
        let literal = Literal::parse(trimmed).ok_or_else(|| QuantityError(text.to_owned()))?;
        let is_kept = literal.looks_canonical() || literal.is_canonical_binary(trimmed);
        Ok(if is_kept { trimmed.into() } else { literal.canonical().into() })
    }

    /// Returns the amount in whole units, rounded away from zero and saturating.
    pub fn units(self) -> i64 {
        saturate(divide_away_from_zero(self.nanos, NANO))
    }

    /// Returns the amount in thousandths, rounded away from zero and saturating.
    pub fn millis(self) -> i64 {
        saturate(divide_away_from_zero(self.nanos, 1_000_000))
    }

    /// Parses the text as a float, even if the amount is too large for a `Quantity`. Invalid text gives zero.
    pub fn approximate_text(text: &str) -> f64 {
        Literal::parse(text).map_or(0.0, |literal| literal.approximate())
    }

    /// Rounds away from zero to a thousandth, as Kubernetes does for resource lists.
    pub fn rounded_to_millis(self) -> Self {
        Self { nanos: divide_away_from_zero(self.nanos, 1_000_000).saturating_mul(1_000_000), ..self }
    }

    /// Returns whether the amount is zero.
    pub fn is_zero(self) -> bool {
        self.nanos == 0
    }

    /// Returns whether the amount is below zero.
    pub fn is_negative(self) -> bool {
        self.nanos < 0
    }

    /// Returns whether the amount has no fractional part.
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

impl FromStr for Quantity {
    type Err = QuantityError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Literal::parse(text.trim()).map(|literal| literal.value()).ok_or_else(|| QuantityError(text.to_owned()))
    }
}

/// Divides `value` by `base` while the division is exact, at most `max_count` times. Returns the quotient and the
/// count.
fn factor_out(mut value: i128, base: i128, max_count: usize) -> (i128, usize) {
    let mut count = 0;
    while count < max_count && value % base == 0 {
        value /= base;
        count += 1;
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
    fn a_field_is_stored_as_kubernetes_stores_it() {
        for (given, stored) in [
            ("1.234", "1.234"),
            (" +1E3 ", "+1E3"),
            ("1.5", "1500m"),
            ("1.500", "1.500"),
            ("1.000", "1"),
            ("0.100", "100m"),
            ("01Ki", "01Ki"),
            ("2048Mi", "2Gi"),
            ("1.5Gi", "1536Mi"),
            ("1e31", "10e30"),
            ("1e-10", "1e-9"),
            ("-999999999999999999999999999999.9999999991", "-1"),
            ("123456789012345678901234567890123456789012345", "123456789012345678901234567890123456789012345"),
        ] {
            assert_eq!(Quantity::stored_form(given).unwrap(), stored, "{given}");
        }
    }

    #[test]
    fn other_text_is_refused() {
        for text in ["", "1GB", "1.2.3", "1 Gi", "1e", "--1", "1e99999999999", "Ei"] {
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
