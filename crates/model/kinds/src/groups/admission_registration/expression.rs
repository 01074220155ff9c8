//! Checks that the CEL in a webhook configuration or a policy compiles.

use std::collections::HashSet;

use coracle_cel::{Environment, Program};

use crate::toolkit::At;
use crate::toolkit::syntax::qualified_name;

/// The result must have one of `types`, unless there are none.
pub(super) fn compile(source: At, environment: &Environment, types: &[&str]) -> Option<Program> {
    if source.text().trim().is_empty() {
        source.missing("expression is not specified");
        return None;
    }
    let compiled = environment.compile(source.text());
    let program = compiled.inspect_err(|error| source.invalid(&format!("compilation failed: {error}"))).ok()?;
    let result = program.result_type();
    let unfit = !types.is_empty() && !types.contains(&result.as_str());
    source.invalid_if(unfit, &format!("must evaluate to {} but got {result}", types.join(" or ")));
    Some(program)
}

pub(super) fn conditions(conditions: At, environment: &Environment) {
    conditions.max_items(64);
    let mut names = HashSet::new();
    for condition in conditions.items() {
        compile(condition.field("expression"), environment, &["bool"]);
        if let Some(name) = condition.field("name").required() {
            name.syntax(qualified_name);
            name.unique(&mut names);
        }
    }
}
