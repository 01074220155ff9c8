//! A quantity, with the details of Kubernetes' representation that expressions can observe.

use std::cmp::Ordering;

use coracle_api::Scaled;

pub(crate) struct Quantity {
    amount: coracle_api::Quantity,
    /// `None` if Kubernetes represents the amount as a big decimal, for which `isInteger` is always false.
    scaled: Option<Scaled>,
    /// Kubernetes' approximation as a float. It is also used to order amounts that are too large for `amount`.
    pub approximate: f64,
    /// Whether this is the result of `add` or `sub`. In Kubernetes those have a Go type that `==` rejects as its right
    /// operand.
    pub is_sum: bool,
}

impl Quantity {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        if text.trim() != text {
            return Err("a quantity has no spaces around it".to_owned());
        }
        let amount = text.parse::<coracle_api::Quantity>().map_err(|error| error.to_string())?;
        Ok(Self::new(amount, Scaled::parse(text), coracle_api::Quantity::approximate_text(text), false))
    }

    pub(crate) fn from_int(value: i64) -> Self {
        Self::new(coracle_api::Quantity::from_units(value), Some(Scaled { value, scale: 0 }), 0.0, false)
    }

    fn new(amount: coracle_api::Quantity, scaled: Option<Scaled>, if_unscaled: f64, is_sum: bool) -> Self {
        let power = |scale: i32| format!("1e{scale}").parse().unwrap_or(f64::INFINITY);
        let approximate = scaled.map_or(if_unscaled, |scaled| scaled.value as f64 * power(scaled.scale));
        Self { amount, scaled, approximate, is_sum }
    }

    pub(crate) fn add(&self, other: &Self, sign: i8) -> Self {
        let amount = if sign < 0 { self.amount - other.amount } else { self.amount + other.amount };
        let scaled = self.scaled.zip(other.scaled).and_then(|(ours, theirs)| {
            let theirs = Scaled { value: theirs.value.wrapping_mul(sign.into()), ..theirs };
            let scale = ours.scale.min(theirs.scale);
            match (ours.value, theirs.value) {
                (_, 0) => Some(ours),
                (0, _) => Some(theirs),
                _ => Some(Scaled { value: at_scale(ours, scale)?.checked_add(at_scale(theirs, scale)?)?, scale }),
            }
        });
        Self::new(amount, scaled, self.approximate + f64::from(sign) * other.approximate, true)
    }

    /// Returns the integer that Kubernetes would. It has none for `1000m` or `1.5Gi`, although both are whole numbers.
    pub(crate) fn as_integer(&self) -> Option<i64> {
        at_scale(self.scaled?, 0)
    }

    pub(crate) fn compare(&self, other: &Self) -> Ordering {
        if self.approximate.abs().max(other.approximate.abs()) < 1e29 {
            return self.amount.cmp(&other.amount);
        }
        let ratio = self.approximate / other.approximate;
        if (ratio - 1.0).abs() < 1e-14 { Ordering::Equal } else { self.approximate.total_cmp(&other.approximate) }
    }
}

/// Returns the value at `scale`, or `None` if that scale is coarser than its own or the result overflows.
fn at_scale(scaled: Scaled, scale: i32) -> Option<i64> {
    let factor = 10_i64.checked_pow(scaled.scale.checked_sub(scale)?.try_into().ok()?);
    if scaled.value == 0 { Some(0) } else { scaled.value.checked_mul(factor?) }
}
