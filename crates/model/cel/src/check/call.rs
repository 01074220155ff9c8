//! Chooses among a function's overloads, and does at once what Kubernetes does when it compiles a call.

use super::{Checked, Checker, Known};
use crate::Pattern;
use crate::library::{self, Overload, Price};
use crate::syntax::{Call, Expr, Literal, Node, fault};
use crate::types::{Parameters, Type};

const CONVERSIONS: [&str; 10] =
    ["bool", "bytes", "double", "duration", "dyn", "int", "string", "timestamp", "type", "uint"];

impl Checker<'_> {
    pub(super) fn call(&mut self, at: usize, call: &mut Call) -> Checked {
        if library::named(&call.name).is_empty() {
            return fault(at, format!("undeclared reference to '{}'", call.name));
        }
        let outer = self.mixed_literals;
        self.mixed_literals |= call.name == "format";
        // A receiver is measured after the arguments. The order matters: see `Path`.
        let (receiver, others) = call.arguments.split_at_mut(call.is_method.into());
        let mut arguments =
            others.iter_mut().chain(receiver).map(|each| self.measured(each)).collect::<Checked<Vec<_>>>()?;
        arguments.rotate_right(call.is_method.into());
        self.mixed_literals = outer;

        let (overloads, of) = resolve(at, &call.name, call.overloads.iter().copied(), &arguments)?;
        let item_size = arguments.first().map(|first| first.path.item_size(self.schema));
        let mut result = Known::of(of);
        let mut cost = 0;
        for overload in &overloads {
            let (own_cost, size) = overload.price.estimate(call, &arguments, item_size);
            cost = cost.max(own_cost);
            result.size = result.size.into_iter().chain(size).reduce(|a, b| a.union(b));
            match (overload.price, &arguments[..]) {
                (Price::Dyn, [only]) => result.entries = only.entries,
                (Price::Append, [left, right]) => result.entries = left.union_of_entries(right),
                _ => {}
            }
        }
        self.charge(cost);
        if let [only] = overloads[..] {
            call.resolved = Some(only);
        }
        check_literal_arguments(call).or_else(|problem| fault(at, problem))?;
        Ok(result)
    }
}

/// The overloads that take these arguments, and the type of the result.
pub(super) fn resolve(
    at: usize,
    name: &str,
    candidates: impl IntoIterator<Item = &'static Overload>,
    arguments: &[Known],
) -> Checked<(Vec<&'static Overload>, Type)> {
    let mut overloads = Vec::new();
    let mut result = None::<Type>;
    for overload in candidates {
        let mut found = Parameters::default();
        if !overload.parameters.iter().zip(arguments).all(|(wanted, given)| wanted.takes(&given.of, &mut found)) {
            continue;
        }
        let own = overload.result.filled(&found);
        result =
            Some(if result.is_none_or(|other| other.is_same_as(&own) && !own.has_unbound()) { own } else { Type::Dyn });
        overloads.push(overload);
        // The first overload that fits binds what was unbound, and then no other fits.
        if arguments.iter().any(|argument| argument.of.has_unbound()) {
            break;
        }
    }
    result.map_or_else(|| no_overload(at, name, arguments), |result| Ok((overloads, result)))
}

/// Refuses a literal pattern or format that would make the call fail every time.
fn check_literal_arguments(call: &mut Call) -> Result<(), String> {
    match (&*call.name, &call.arguments[..]) {
        ("matches" | "find" | "findAll", [_, source, ..]) => {
            let pattern = source.text().map(Pattern::new).transpose();
            call.pattern = pattern.map_err(|problem| format!("invalid {} argument: {problem}", call.name))?;
        }
        ("format", [template, Node { expr: Expr::List(values), .. }]) => {
            template.text().map_or(Ok(()), |template| library::check_format(template, values))?;
        }
        _ => {}
    }
    Ok(())
}

/// Kubernetes converts constants when it compiles, and turns `in` a constant list into a lookup. Neither then has an
/// actual cost.
pub(super) fn fold_constants(node: &mut Node) -> Result<(), String> {
    let Expr::Call(call) = &mut node.expr else { return Ok(()) };
    match &call.arguments[..] {
        [only] if only.is_constant && CONVERSIONS.contains(&&*call.name) => {
            let name = call.name.clone();
            node.is_constant = true;
            crate::eval::check_constant(node).map_err(|problem| format!("invalid {name} argument: {problem}"))?;
        }
        [_, Node { expr: Expr::List(items), is_constant: true, .. }] if call.name == "@in" => {
            let is_key = |item: &Node| ["bool", "double", "int", "string", "uint"].contains(&item.kind);
            call.is_free = items.iter().all(|(item, _)| is_key(item));
            if items.is_empty() {
                node.expr = Expr::Literal(Literal::Bool(false));
                node.is_constant = true;
            }
        }
        _ => {}
    }
    Ok(())
}

pub(super) fn no_overload<T>(at: usize, name: &str, arguments: &[Known]) -> Checked<T> {
    let types: Vec<String> = arguments.iter().map(|argument| argument.of.to_string()).collect();
    fault(at, format!("found no matching overload for '{name}' applied to '({})'", types.join(", ")))
}
