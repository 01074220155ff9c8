//! Splits the text of a quantity into its parts, and reproduces how Kubernetes rounds and rewrites that text.

use super::{BINARY_SUFFIXES, DECIMAL_SUFFIXES, NANO, Notation, Quantity};

pub(super) struct Literal<'a> {
    negative: bool,
    /// The digits before the point, without leading zeros.
    whole: &'a str,
    fraction: &'a str,
    notation: Notation,
    /// The power of ten of the suffix.
    decimal_exponent: i64,
    /// The power of 1024 of the suffix.
    binary_exponent: u32,
}

/// The amount `value` × 10^`scale`, which is how Kubernetes represents a quantity with few digits (`int64Amount`). The
/// result of CEL's `isInteger` depends on this representation, and not only on the amount.
#[derive(Clone, Copy, Debug)]
pub struct Scaled {
    pub value: i64,
    pub scale: i32,
}

impl Scaled {
    /// Returns `None` if the text is not a quantity, or if Kubernetes would represent it as a big decimal.
    pub fn parse(text: &str) -> Option<Self> {
        Literal::parse(text)?.scaled()
    }
}

impl<'a> Literal<'a> {
    pub(super) fn parse(text: &'a str) -> Option<Self> {
        let (whole, rest) = leading_digits(text.strip_prefix(['+', '-']).unwrap_or(text));
        let (fraction, suffix) = rest.strip_prefix('.').map_or(("", rest), leading_digits);
        let (notation, decimal_exponent, binary_exponent) = parse_suffix(suffix)?;
        let has_digits = !whole.is_empty() || !fraction.is_empty();
        let whole = whole.trim_start_matches('0');
        let literal =
            Self { negative: text.starts_with('-'), whole, fraction, notation, decimal_exponent, binary_exponent };
        // Kubernetes reads text without digits, such as `k` or `.`, as zero, but only in its fast path for short
        // numbers.
        (has_digits || (!text.is_empty() && literal.scaled().is_some())).then_some(literal)
    }

    fn digits(&self) -> impl DoubleEndedIterator<Item = u8> {
        self.whole.bytes().chain(self.fraction.bytes()).map(|digit| digit - b'0')
    }

    fn scaled(&self) -> Option<Scaled> {
        let width = self.whole.len().max(1) + self.fraction.len();
        let scale = i32::try_from(self.decimal_exponent - self.fraction.len() as i64).ok()?;
        let is_short = match self.notation {
            Notation::Binary => self.fraction.is_empty() && width + 3 * self.binary_exponent as usize <= 14,
            Notation::Decimal | Notation::Exponent => width <= 18 && scale >= -9,
        };
        is_short.then(|| {
            let magnitude =
                self.digits().fold(0, |value, digit| value * 10 + i64::from(digit)) << (10 * self.binary_exponent);
            Scaled { value: if self.negative { -magnitude } else { magnitude }, scale }
        })
    }

    /// Reproduces Kubernetes' quick test for text that needs no rewriting. The test accepts some text that is not
    /// canonical.
    pub(super) fn looks_canonical(&self) -> bool {
        self.scaled().is_some_and(|Scaled { value, scale }| match self.notation {
            Notation::Binary => (value >> (10 * self.binary_exponent)) % 8 != 0,
            Notation::Decimal | Notation::Exponent => scale % 3 == 0 && value % 1000 != 0 && !self.whole.is_empty(),
        })
    }

    /// Returns whether `text`, from which this was parsed, is a binary amount such as `128Mi` that [`Self::canonical`]
    /// would write in the same way.
    pub(super) fn is_canonical_binary(&self, text: &str) -> bool {
        self.binary_exponent > 0
            && text.len() == self.whole.len() + "Mi".len()
            && self.scaled().is_some_and(|Scaled { value, .. }| (value >> (10 * self.binary_exponent)) % 1024 != 0)
    }

    /// Rounds the magnitude up to a billionth. Returns its digits, least significant first and without zeros at either
    /// end, and the power of ten of the first digit.
    fn rounded(&self) -> (Vec<u8>, i64) {
        let mut digits: Vec<u8> = self.digits().rev().collect();
        multiply_and_add(&mut digits, 1 << (10 * self.binary_exponent), 0);
        let mut power = self.decimal_exponent - self.fraction.len() as i64;
        if let Ok(excess @ 1..) = usize::try_from(-9 - power) {
            let dropped = digits.drain(..excess.min(digits.len())).any(|digit| digit != 0);
            multiply_and_add(&mut digits, 1, dropped.into());
            power = -9;
        }
        digits.truncate(digits.iter().rposition(|digit| *digit != 0).map_or(0, |highest| highest + 1));
        let zeros = digits.iter().take_while(|digit| **digit == 0).count();
        digits.drain(..zeros);
        (digits, power + zeros as i64)
    }

    pub(super) fn value(&self) -> Quantity {
        let (mantissa, power) = match self.scaled() {
            Some(Scaled { value, scale }) => (value.abs().into(), scale.into()),
            None => {
                let (digits, power) = self.rounded();
                let append = |value: i128, digit: &u8| value.saturating_mul(10).saturating_add((*digit).into());
                (digits.iter().rev().fold(0, append), power)
            }
        };
        let mut nanos = mantissa.saturating_mul(10_i128.saturating_pow((power + 9).clamp(0, 40) as u32));
        if self.notation == Notation::Binary {
            nanos = nanos.min(i128::from(i64::MAX) * NANO);
        }
        Quantity { nanos: if self.negative { -nanos } else { nanos }, notation: self.notation }
    }

    pub(super) fn approximate(&self) -> f64 {
        let nanos = self.value().nanos;
        if nanos.abs() < i128::MAX {
            return nanos as f64 * 1e-9;
        }
        let magnitude =
            format!("0{}.{}e{}", self.whole, self.fraction, self.decimal_exponent).parse().unwrap_or(f64::INFINITY);
        if self.negative { -magnitude } else { magnitude }
    }

    /// Returns the canonical form, even if the amount is too large for a [`Quantity`].
    pub(super) fn canonical(&self) -> String {
        let value = self.value();
        if self.notation == Notation::Binary && (value.nanos / NANO) % 1024 == 0 {
            return value.to_string();
        } else if self.notation == Notation::Binary {
            // This amount has no binary suffix, so it would parse as decimal. Format it that way now to keep it stable.
            return Quantity { notation: Notation::Decimal, ..value }.to_string();
        } else if value.nanos.abs() < i128::from(i64::MAX) * NANO {
            return value.to_string();
        }
        let (digits, power) = self.rounded();
        let mut text = String::from(if self.negative { "-" } else { "" });
        text.extend(digits.iter().rev().map(|digit| char::from(b'0' + digit)));
        text += &"0".repeat(power.rem_euclid(3) as usize);
        match (self.notation, power - power.rem_euclid(3)) {
            (_, 0) => text,
            (Notation::Exponent, power) => format!("{text}e{power}"),
            // There is no suffix past `E`. Kubernetes then writes none, and so stores `1000E` as `1`.
            (_, power) => text + DECIMAL_SUFFIXES.get((power / 3 + 3) as usize).unwrap_or(&""),
        }
    }
}

/// Multiplies decimal digits, least significant first, by `factor` and adds `carry`.
fn multiply_and_add(digits: &mut Vec<u8>, factor: u128, mut carry: u128) {
    for digit in digits.iter_mut() {
        carry += u128::from(*digit) * factor;
        *digit = (carry % 10) as u8;
        carry /= 10;
    }
    while carry > 0 {
        digits.push((carry % 10) as u8);
        carry /= 10;
    }
}

/// Returns the notation of a suffix, its power of ten and its power of 1024.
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

/// Splits the text into its leading digits and the rest.
fn leading_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_binary_amount_is_called_canonical_only_if_rewriting_it_changes_nothing() {
        let numbers = (0..2100).map(|number| number.to_string()).chain(["016", "+16", "16.", "1.5"].map(String::from));
        for text in numbers.flat_map(|number| BINARY_SUFFIXES.map(|suffix| format!("{number}{suffix}"))) {
            let literal = Literal::parse(&text).unwrap();
            assert!(!literal.is_canonical_binary(&text) || literal.canonical() == text, "{text}");
        }
        assert!(Literal::parse("128Mi").unwrap().is_canonical_binary("128Mi"));
    }
}
