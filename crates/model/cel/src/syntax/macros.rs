//! Distinguishes constructs that share one syntax: macros, method calls, and functions and names that contain a dot.

use super::{Access, Call, Comprehension, Expr, Issue, Macro, Node, SORT_BY_INPUT, issue};
use crate::{library, types};

pub(super) fn function(at: usize, name: String, is_method: bool, arguments: Vec<Node>) -> Result<Node, Issue> {
    let fits =
        |overload: &&library::Overload| overload.method == is_method && overload.parameters.len() == arguments.len();
    let overloads = library::overloads_of(&name).iter().filter(fits).collect();
    Node::new(
        at,
        Expr::Call(Call { name, is_method, overloads, arguments, resolved: None, pattern: None, is_free: false }),
    )
}

pub(super) fn global(at: usize, name: String, mut arguments: Vec<Node>) -> Result<Node, Issue> {
    if name != "has" || arguments.len() != 1 {
        return function(at, name, false, arguments);
    }
    match arguments.remove(0).expr {
        Expr::Select(operand, field, Access::Plain) => Node::new(at, Expr::Select(operand, field, Access::Test)),
        _ => issue(at, "invalid argument to has() macro: write has(object.field)"),
    }
}

pub(super) fn select(at: usize, operand: Node, field: &str, access: Access) -> Result<Node, Issue> {
    let prefix = match &operand.expr {
        Expr::Name(name) => name.clone(),
        Expr::Select(inner, middle, _) if matches!(&inner.expr, Expr::Name(name) if name == "google") => {
            format!("google.{middle}")
        }
        _ => String::new(),
    };
    let dotted = format!("{prefix}.{field}");
    if types::NAMES.contains(&&*dotted) || dotted == library::REQUEST_RESOURCE {
        return Node::new(operand.at, Expr::Name(dotted));
    }
    Node::new(at, Expr::Select(Box::new(operand), field.to_owned(), access))
}

pub(super) fn method(at: usize, receiver: Node, name: &str, mut arguments: Vec<Node>) -> Result<Node, Issue> {
    if let Expr::Name(prefix) = &receiver.expr {
        let dotted = format!("{prefix}.{name}");
        if !library::overloads_of(&dotted).is_empty() {
            return function(at, dotted, false, arguments);
        }
    }
    if name == "bind" && arguments.len() == 3 && matches!(&receiver.expr, Expr::Name(prefix) if prefix == "cel") {
        let value = arguments.remove(1);
        return comprehension(at, Macro::Bind, value, 1, arguments);
    }
    if name == "sortBy" && arguments.len() == 2 {
        return sort_by(at, receiver, arguments);
    }
    let Some((macro_kind, variable_count)) = find_macro(name, arguments.len()) else {
        arguments.insert(0, receiver);
        return function(at, name.to_owned(), true, arguments);
    };
    comprehension(at, macro_kind, receiver, variable_count, arguments)
}

/// Expands `list.sortBy(item, key)` as cel-go does, so that it has the same cost: the list is bound, mapped to its keys,
/// and sorted by them.
fn sort_by(at: usize, list: Node, arguments: Vec<Node>) -> Result<Node, Issue> {
    let input = || Node::new(at, Expr::Name(SORT_BY_INPUT.to_owned()));
    let keys = comprehension(at, Macro::ToList, input()?, 1, arguments)?;
    let sorted = function(at, "@sortBy".to_owned(), true, vec![input()?, keys])?;
    comprehension(at, Macro::Bind, list, 1, vec![input()?, sorted])
}

/// Builds a macro whose `arguments` are its variables, an optional filter, and its body.
fn comprehension(
    at: usize,
    macro_kind: Macro,
    range: Node,
    variable_count: usize,
    mut arguments: Vec<Node>,
) -> Result<Node, Issue> {
    let mut variables = Vec::new();
    for argument in arguments.drain(..variable_count) {
        match argument.expr {
            Expr::Name(name) if !variables.contains(&name) && name != "__result__" => variables.push(name),
            _ => return issue(argument.at, "argument must be a simple name of its own"),
        }
    }
    let body = arguments.remove(arguments.len() - 1);
    Node::new(
        at,
        Expr::Comprehension(Box::new(Comprehension { macro_kind, range, variables, filter: arguments.pop(), body })),
    )
}

/// Returns the macro with this name and number of arguments, and how many of its arguments are variable names.
fn find_macro(name: &str, arguments: usize) -> Option<(Macro, usize)> {
    Some(match (name, arguments) {
        ("all", 2 | 3) => (Macro::All, arguments - 1),
        ("exists", 2 | 3) => (Macro::Exists, arguments - 1),
        ("exists_one", 2 | 3) | ("existsOne", 3) => (Macro::ExistsOne, arguments - 1),
        ("filter", 2) => (Macro::Filter, 1),
        ("map", 2 | 3) => (Macro::ToList, 1),
        ("transformList", 3 | 4) => (Macro::ToList, 2),
        ("transformMap", 3 | 4) => (Macro::ToMap, 2),
        ("transformMapEntry", 3 | 4) => (Macro::ToEntries, 2),
        ("optMap", 2) => (Macro::OptMap, 1),
        ("optFlatMap", 2) => (Macro::OptFlatMap, 1),
        _ => return None,
    })
}
