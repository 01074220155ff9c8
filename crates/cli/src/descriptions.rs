//! The descriptions of Kubernetes' types and fields, which the build script takes from the `k8s-openapi` crate.

/// Returns the descriptions, in the form that the API server takes.
pub(crate) fn json() -> &'static str {
    include_str!(concat!(env!("OUT_DIR"), "/descriptions.json"))
}

#[cfg(test)]
mod tests {
    use coracle_schema::{Schema, builtin};
    use serde_json::Value;

    /// This fails if a new release of the crate lays its source out differently.
    #[test]
    fn nearly_every_built_in_field_is_described() {
        let texts: Value = serde_json::from_str(super::json()).unwrap();
        let mut described = Vec::new();
        // The crate has one generic type for all lists.
        for (name, schema) in builtin::all().filter(|(name, _)| !name.ends_with("List")) {
            if let Schema::Struct(structure) = schema {
                let of_type = &texts[format!("io.k8s.{name}")];
                described.extend(structure.fields.iter().map(|field| of_type[&*field.name].is_string()));
            }
        }
        let count = described.iter().filter(|is_described| **is_described).count();
        assert!(count * 100 > described.len() * 90, "{count} of {}", described.len());
    }
}
