//! What is wrong with one field.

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

impl Cause {
    pub fn new(reason: &str, field: impl fmt::Display, message: impl Into<String>) -> Self {
        Self { reason: reason.to_owned(), message: message.into(), field: field.to_string() }
    }

    fn detailed(reason: &str, field: impl fmt::Display, headline: impl fmt::Display, detail: &str) -> Self {
        let separator = if detail.is_empty() { "" } else { ": " };
        Self::new(reason, field, format!("{headline}{separator}{detail}"))
    }

    pub fn required(field: impl fmt::Display, detail: &str) -> Self {
        Self::detailed("FieldValueRequired", field, "Required value", detail)
    }

    pub fn invalid(field: impl fmt::Display, value: impl Serialize, detail: &str) -> Self {
        Self::detailed("FieldValueInvalid", field, format_args!("Invalid value: {}", shown(value)), detail)
    }

    pub fn type_invalid(field: impl fmt::Display, value: impl Serialize, detail: &str) -> Self {
        Self { reason: "FieldValueTypeInvalid".to_owned(), ..Self::invalid(field, value, detail) }
    }

    pub fn immutable(field: impl fmt::Display, value: impl Serialize) -> Self {
        Self::invalid(field, value, "field is immutable")
    }

    pub fn forbidden(field: impl fmt::Display, detail: &str) -> Self {
        Self::detailed("FieldValueForbidden", field, "Forbidden", detail)
    }

    pub fn duplicate(field: impl fmt::Display, value: impl Serialize) -> Self {
        Self::detailed("FieldValueDuplicate", field, "Duplicate value", &shown(value))
    }

    pub fn not_found(field: impl fmt::Display, value: impl Serialize) -> Self {
        Self::detailed("FieldValueNotFound", field, "Not found", &shown(value))
    }

    pub fn not_supported(field: impl fmt::Display, value: impl Serialize, supported: &[impl Serialize]) -> Self {
        let supported: Vec<String> = supported.iter().map(shown).collect();
        let detail = format!("{}: supported values: {}", shown(value), supported.join(", "));
        Self::detailed("FieldValueNotSupported", field, "Unsupported value", &detail)
    }

    pub fn too_long(field: impl fmt::Display, max_bytes: usize) -> Self {
        Self::detailed("FieldValueTooLong", field, "Too long", &format!("may not be more than {max_bytes} bytes"))
    }

    pub fn too_many(field: impl fmt::Display, count: usize, max: usize) -> Self {
        Self::detailed("FieldValueTooMany", field, "Too many", &format!("{count}: must have at most {max} items"))
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.field, self.message)
    }
}

fn shown(value: impl Serialize) -> String {
    serde_json::to_string(&value).unwrap_or_default()
}
