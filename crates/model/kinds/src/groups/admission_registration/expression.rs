//! Validates that the CEL expressions in a webhook configuration or an admission policy compile.

use std::collections::HashSet;

use coracle_cel::{Environment, Program};

use crate::validation::Cursor;
use crate::validation::syntax::qualified_name;

/// Compiles an expression and reports any error. Its result must have one of `types`, unless that list is empty.
pub(super) fn compile(source: Cursor, environment: &Environment, types: &[&str]) -> Option<Program> {
    if source.text().trim().is_empty() {
        source.missing("expression is not specified");
        return None;
    }
    let compiled = environment.compile_new(source.text(), source.profile());
    let program = compiled.inspect_err(|error| source.invalid(&format!("compilation failed: {error}"))).ok()?;
    let result = program.result_type();
    let has_wrong_type = !types.is_empty() && !types.contains(&result.as_str());
    source.invalid_if(has_wrong_type, &format!("must evaluate to {} but got {result}", types.join(" or ")));
    Some(program)
}

pub(super) fn validate_match_conditions(conditions: Cursor, environment: &Environment) {
    conditions.max_items(64);
    let mut names = HashSet::new();
    for condition in conditions.items() {
        compile(condition.field("expression"), environment, &["bool"]);
        if let Some(name) = condition.field("name").required() {
            name.check_syntax(qualified_name);
            name.unique(&mut names);
        }
    }
}
