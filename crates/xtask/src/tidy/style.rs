//! Checks the rules about where code and state may live inside a crate.

use syn::{Item, Type};

use super::source::{Module, is_test_only};

/// A module with one of these names has no single job.
const VAGUE_MODULE_NAMES: [&str; 5] = ["common", "helpers", "misc", "util", "utils"];

/// Describes each broken rule.
pub(super) fn check(modules: &[Module]) -> Vec<String> {
    let mut problems = Vec::new();
    for module in modules {
        let name = module.name();
        if module.path.last().is_some_and(|last| VAGUE_MODULE_NAMES.contains(&last.as_str())) {
            problems.push(format!("{name} must be named after its job"));
        }
        if module.items.iter().any(is_task_local) {
            problems.push(format!("{name} has a task-local: pass the value as an argument"));
        }
        for implemented in module.items.iter().filter_map(inherent_impl_type) {
            if !module.items.iter().any(|item| defines(item, implemented)) {
                problems.push(format!("{name} adds methods to {implemented}, which another module defines"));
            }
        }
    }
    problems
}

fn is_task_local(item: &Item) -> bool {
    let Item::Macro(item) = item else { return false };
    item.mac.path.segments.last().is_some_and(|segment| segment.ident == "task_local")
}

/// The type of an `impl` block that implements no trait.
fn inherent_impl_type(item: &Item) -> Option<&syn::Ident> {
    let Item::Impl(block) = item else { return None };
    let Type::Path(implemented) = &*block.self_ty else { return None };
    let is_checked = block.trait_.is_none() && !is_test_only(&block.attrs);
    implemented.path.segments.last().map(|segment| &segment.ident).filter(|_| is_checked)
}

fn defines(item: &Item, name: &syn::Ident) -> bool {
    match item {
        Item::Struct(item) => item.ident == *name,
        Item::Enum(item) => item.ident == *name,
        // A macro, or generated code that the module includes, may define the type.
        Item::Macro(item) => {
            item.mac.path.is_ident("include") || item.mac.tokens.to_string().contains(&name.to_string())
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::super::source::parse_crate;
    use super::check;

    #[test]
    fn reports_each_rule() {
        let modules = parse_crate(
            "mod utils {}
             mod state { tokio::task_local! { static USER: String; } }
             mod registry { struct Registry; impl Registry {} mod create { impl super::Registry {} } }
             mod display { impl std::fmt::Display for crate::Registry {} }",
        );
        assert_eq!(
            check(&modules),
            [
                "crate::utils must be named after its job",
                "crate::state has a task-local: pass the value as an argument",
                "crate::registry::create adds methods to Registry, which another module defines",
            ]
        );
    }
}
