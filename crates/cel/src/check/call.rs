//! Chooses among a function's overloads.

use super::{Checked, Checker, Known};
use crate::Budget;
use crate::budget::Outcome;
use crate::library::{self, Arguments, Price};
use crate::syntax::{Call, Expr, Node, fault};
use crate::types::{NAMES, Parameters, Type};
use crate::value::Value;

/// Compiling one takes far longer than reading it.
const MAX_PATTERNS: usize = 256;

impl Checker<'_> {
    pub(super) fn call(&mut self, at: usize, call: &Call) -> Checked {
        if library::named(&call.name).is_empty() {
            return fault(at, format!("undeclared reference to '{}'", call.name));
        }
        let outer = self.mixed_literals;
        self.mixed_literals |= call.name == "format";
        let arguments = call.arguments.iter().map(|argument| self.node(argument)).collect::<Checked<Vec<_>>>()?;
        self.mixed_literals = outer;

        let (mut result, mut cost) = (None::<Known>, 0);
        for overload in &call.overloads {
            let mut found = Parameters::default();
            if overload.parameters.iter().zip(&arguments).all(|(wanted, given)| wanted.takes(&given.of, &mut found)) {
                let (own_cost, own) = overload.price.estimate(&arguments, overload.result.filled(&found));
                cost = cost.max(own_cost);
                let untyped = |other: Known| Known::sized(Type::Dyn, other.size.max(own.size));
                result = Some(result.map_or(own.clone(), |other| other.join(&own).unwrap_or_else(|| untyped(other))));
            }
        }
        let Some(result) = result else { return no_overload(at, &call.name, &arguments) };
        self.charge(cost);
        self.literal_arguments(call).or_else(|problem| fault(at, problem))?;
        Ok(result)
    }

    /// Refuses a literal that would make the call fail every time.
    fn literal_arguments(&mut self, call: &Call) -> Result<(), String> {
        let text = |index: usize| call.arguments.get(index).and_then(Node::text);
        let takes_pattern = call.overloads.iter().any(|overload| matches!(overload.price, Price::Match));
        match (&*call.name, text(0), text(1)) {
            (name, _, Some(source)) if takes_pattern => {
                let compiled =
                    crate::pattern(source).map_err(|problem| format!("invalid {name} argument: {problem}"))?;
                self.patterns.insert(source.to_owned(), compiled);
                if self.patterns.len() > MAX_PATTERNS {
                    return Err(format!("the expression holds more than {MAX_PATTERNS} regular expressions"));
                }
            }
            (name, ..) if NAMES.contains(&name) || matches!(name, "duration" | "timestamp") => {
                convert_literal(call).map_err(|problem| format!("invalid {name} argument: {problem}"))?;
            }
            ("format", Some(text), _) => {
                if let Some(Expr::List(values)) = call.arguments.get(1).map(|argument| &argument.expr) {
                    let clauses = text.replace("%%", "").matches('%').count();
                    if clauses != values.len() {
                        return Err(format!("format has {clauses} clauses and {} arguments", values.len()));
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }
}

fn convert_literal(call: &Call) -> Outcome<()> {
    let [Node { expr: Expr::Literal(literal), .. }] = &call.arguments[..] else { return Ok(()) };
    let budget = &mut Budget::for_validation();
    budget.begin_expression();
    let values = &[Value::literal(literal, budget)?];
    let mut arguments = Arguments { values, budget, patterns: &Default::default(), authorize: None };
    let overload = call.overloads.iter().find(|overload| overload.takes(values));
    overload.map_or(Ok(()), |overload| (overload.run)(&mut arguments).map(drop))
}

pub(super) fn no_overload(at: usize, name: &str, arguments: &[Known]) -> Checked {
    let types: Vec<String> = arguments.iter().map(|argument| argument.of.to_string()).collect();
    fault(at, format!("found no matching overload for '{name}' applied to '({})'", types.join(", ")))
}
