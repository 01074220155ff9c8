//! Field errors: the entries of `details.causes` in a Status. They correspond to apimachinery's `field.Error`.

use std::fmt;

use serde::{Deserialize, Serialize};

/// One entry of a Status's `details.causes`. Clients match on `reason` and `field`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cause {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub field: String,
}

// The constructors are generic for the convenience of their callers, so each only converts its arguments and leaves the
// work to `detailed`, which is compiled once.
impl Cause {
    /// Builds a cause with any reason. The other constructors fill in the standard reasons and message prefixes.
    pub fn new(reason: &str, field: impl fmt::Display, message: impl Into<String>) -> Self {
        Self { reason: reason.to_owned(), message: message.into(), field: field.to_string() }
    }

    fn detailed(reason: &str, field: &dyn fmt::Display, headline: &dyn fmt::Display, detail: &str) -> Self {
        let separator = if detail.is_empty() { "" } else { ": " };
        Self::new(reason, field, format!("{headline}{separator}{detail}"))
    }

    /// Reports that a required field is missing. `detail` may be empty.
    pub fn required(field: impl fmt::Display, detail: &str) -> Self {
        Self::detailed("FieldValueRequired", &field, &"Required value", detail)
    }

    /// Reports that a field has a value that breaks a rule.
    pub fn invalid(field: impl fmt::Display, value: impl Serialize, detail: &str) -> Self {
        Self::detailed("FieldValueInvalid", &field, &format_args!("Invalid value: {}", json_text(value)), detail)
    }

    /// Reports that a field has a value of the wrong type.
    pub fn type_invalid(field: impl fmt::Display, value: impl Serialize, detail: &str) -> Self {
        Self { reason: "FieldValueTypeInvalid".to_owned(), ..Self::invalid(field, value, detail) }
    }

    /// Reports that an update changed a field that must not change.
    pub fn immutable(field: impl fmt::Display, value: impl Serialize) -> Self {
        Self::invalid(field, value, "field is immutable")
    }

    /// Reports that a field must not be set in this situation.
    pub fn forbidden(field: impl fmt::Display, detail: &str) -> Self {
        Self::detailed("FieldValueForbidden", &field, &"Forbidden", detail)
    }

    /// Reports that a value repeats an earlier one in a list whose items must be unique.
    pub fn duplicate(field: impl fmt::Display, value: impl Serialize) -> Self {
        Self::detailed("FieldValueDuplicate", &field, &"Duplicate value", &json_text(value))
    }

    /// Reports that a field refers to something that does not exist.
    pub fn not_found(field: impl fmt::Display, value: impl Serialize) -> Self {
        Self::detailed("FieldValueNotFound", &field, &"Not found", &json_text(value))
    }

    /// Reports that a value is not one of the `supported` ones.
    pub fn not_supported(field: impl fmt::Display, value: impl Serialize, supported: &[impl Serialize]) -> Self {
        let supported: Vec<String> = supported.iter().map(json_text).collect();
        let detail = format!("{}: supported values: {}", json_text(value), supported.join(", "));
        Self::detailed("FieldValueNotSupported", &field, &"Unsupported value", &detail)
    }

    /// Reports that a value is longer than `max_bytes`.
    pub fn too_long(field: impl fmt::Display, max_bytes: usize) -> Self {
        Self::detailed("FieldValueTooLong", &field, &"Too long", &format!("may not be more than {max_bytes} bytes"))
    }

    /// Reports that a list has `count` items where at most `max` are allowed.
    pub fn too_many(field: impl fmt::Display, count: usize, max: usize) -> Self {
        Self::detailed("FieldValueTooMany", &field, &"Too many", &format!("{count}: must have at most {max} items"))
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.field, self.message)
    }
}

fn json_text(value: impl Serialize) -> String {
    serde_json::to_string(&value).unwrap_or_default()
}
