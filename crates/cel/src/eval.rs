//! Evaluates an expression, paying for every step.

mod loops;

use std::collections::BTreeMap;

use crate::budget::{Outcome, fail};
use crate::library::{self, Arguments};
use crate::syntax::{Access, Call, Expr, Node};
use crate::value::{Map, Text, Value};
use crate::{Bindings, Budget, EvalError, Program, types};

/// How many of `variables` may be waiting on one another.
const MAX_COMPOSITION: usize = 100;

pub(crate) fn evaluate<'a>(
    program: &'a Program,
    bindings: &'a Bindings<'a>,
    budget: &mut Budget,
) -> Outcome<Value<'a>> {
    Evaluator { program, bindings, budget, locals: Vec::new(), composed: BTreeMap::new(), composing: 0 }
        .node(&program.root)
}

struct Evaluator<'a, 'b> {
    program: &'a Program,
    bindings: &'a Bindings<'a>,
    budget: &'b mut Budget,
    locals: Vec<(&'a str, Value<'a>)>,
    composed: BTreeMap<&'a str, Outcome<Value<'a>>>,
    composing: usize,
}

/// `&&` or `||` over terms that may fail: a deciding term wins over a failure, wherever it stands.
struct Verdict {
    deciding: bool,
    failure: Option<EvalError>,
}

impl Verdict {
    fn is_decided_by(&mut self, term: Outcome<Value>) -> Outcome<bool> {
        match term.and_then(|term| term.truth()) {
            Ok(truth) => Ok(truth == self.deciding),
            Err(failure @ EvalError::Failed(_)) => {
                self.failure.get_or_insert(failure);
                Ok(false)
            }
            Err(over_budget) => Err(over_budget),
        }
    }

    fn undecided<'a>(self) -> Outcome<Value<'a>> {
        self.failure.map_or(Ok(Value::Bool(!self.deciding)), Err)
    }
}

impl<'a> Evaluator<'a, '_> {
    fn node(&mut self, node: &'a Node) -> Outcome<Value<'a>> {
        self.budget.step(1)?;
        crate::deeper(|| match &node.expr {
            Expr::Literal(literal) => Value::literal(literal, self.budget),
            Expr::Name(name) => self.name(name),
            Expr::Select(operand, field, access) => self.select(operand, field, *access),
            Expr::Index(pair, access) => {
                let (operand, key) = (self.node(&pair[0])?, self.node(&pair[1])?);
                self.look_up(operand, &key, *access)
            }
            Expr::Call(call) => self.call(call),
            Expr::Logic { deciding, terms } => {
                let mut verdict = Verdict { deciding: *deciding, failure: None };
                for term in terms {
                    if verdict.is_decided_by(self.node(term))? {
                        return Ok(Value::Bool(*deciding));
                    }
                }
                verdict.undecided()
            }
            Expr::Choice(parts) => {
                let chosen = if self.node(&parts[0])?.truth()? { &parts[1] } else { &parts[2] };
                self.node(chosen)
            }
            Expr::List(items) => {
                let items = items.iter().filter_map(|(item, access)| self.element(item, *access).transpose());
                Value::list(items.collect::<Outcome<_>>()?)
            }
            Expr::Map(entries) => {
                let mut made = Vec::new();
                for ([key, value], access) in entries {
                    let key = self.node(key)?;
                    made.extend(self.element(value, *access)?.map(|value| (key, value)));
                }
                Map::new(made, self.budget).map(Value::Map)
            }
            Expr::Loop(each) => self.repeat(each),
        })
    }

    fn element(&mut self, node: &'a Node, access: Access) -> Outcome<Option<Value<'a>>> {
        self.budget.step(2)?;
        match (self.node(node)?, access) {
            (Value::Optional(held), Access::Optional) => held.first(self.budget),
            (other, Access::Optional) => fail(format_args!("expected an optional, found {}", other.kind())),
            (value, _) => Ok(Some(value)),
        }
    }

    fn local(&self, name: &str) -> Option<&Value<'a>> {
        self.locals.iter().rev().find(|(each, _)| *each == name).map(|(_, value)| value)
    }

    fn name(&mut self, name: &str) -> Outcome<Value<'a>> {
        self.budget.spend(1)?;
        if let Some(value) = self.local(name) {
            return Ok(value.clone());
        }
        let Some(variable) = self.program.used.get(name) else {
            return Ok(types::NAMES.into_iter().find(|each| *each == name).map_or(Value::Null, Value::Type));
        };
        if let types::Type::Simple(kind @ ("Authorizer" | "ResourceCheck")) = variable.known.of {
            return Ok(library::authorizer(kind, self.bindings.get("request")));
        }
        let bound = self.bindings.get(name).map(|json| Value::read(json, variable.shape.as_deref(), self.budget));
        let bound = bound.transpose()?;
        if variable.known.of.is("optional") { Value::optional(bound) } else { Ok(bound.unwrap_or(Value::Null)) }
    }

    fn select(&mut self, operand: &'a Node, field: &'a str, access: Access) -> Outcome<Value<'a>> {
        if matches!(&operand.expr, Expr::Name(name) if name == "variables" && self.local(name).is_none()) {
            let value = self.composed(field)?;
            return found(Some(value), &Value::Null, access);
        }
        let operand = self.node(operand)?;
        self.look_up(operand, &Value::String(Text::Borrowed(field)), access)
    }

    fn composed(&mut self, name: &'a str) -> Outcome<Value<'a>> {
        self.budget.spend(2)?;
        if let Some(known) = self.composed.get(name) {
            return known.clone();
        }
        self.budget.step(self.bindings.composed.len())?;
        let Some((_, program)) = self.bindings.composed.iter().find(|(each, _)| each == name) else {
            return fail(format_args!("no such key: {name}"));
        };
        if self.composing == MAX_COMPOSITION {
            return fail(format_args!("variables nest more than {MAX_COMPOSITION} deep"));
        }
        let outer = (std::mem::replace(&mut self.program, program), std::mem::take(&mut self.locals));
        self.composing += 1;
        let outcome = match self.node(&program.root) {
            Err(EvalError::Failed(why)) => fail(format_args!("composited variable {name:?} fails to evaluate: {why}")),
            other => other,
        };
        self.composing -= 1;
        (self.program, self.locals) = outer;
        self.composed.entry(name).or_insert(outcome).clone()
    }

    fn look_up(&mut self, operand: Value<'a>, key: &Value<'a>, access: Access) -> Outcome<Value<'a>> {
        self.budget.spend((access != Access::Test).into())?;
        let value = match (operand, key.whole()) {
            (Value::Optional(held), _) => {
                let access = if access == Access::Test { access } else { Access::Optional };
                return match held.first(self.budget)? {
                    Some(held) => self.look_up(held, key, access),
                    None => found(None, key, access),
                };
            }
            (Value::Map(map), _) => map.get(key, self.budget)?,
            (Value::List(list), Some(index)) => {
                match list.get(usize::try_from(index).unwrap_or(usize::MAX), self.budget)? {
                    None if access == Access::Plain => return fail(format_args!("index out of bounds: {index}")),
                    item => item,
                }
            }
            _ => None,
        };
        found(value, key, access)
    }

    fn call(&mut self, call: &'a Call) -> Outcome<Value<'a>> {
        let mut values = Vec::with_capacity(call.arguments.len());
        for argument in &call.arguments {
            // These two do not evaluate their alternative unless they need it.
            if let ([Value::Optional(held)], "or" | "orValue") = (&values[..], &*call.name)
                && let Some(value) = held.first(self.budget)?
            {
                return Ok(if call.name == "or" { values.remove(0) } else { value });
            }
            values.push(self.node(argument)?);
        }
        let Some(overload) = call.overloads.iter().find(|overload| overload.takes(&values)) else {
            let kinds: Vec<&str> = values.iter().map(Value::kind).collect();
            return fail(format_args!("no such overload: '{}' applied to ({})", call.name, kinds.join(", ")));
        };
        overload.price.pay(&values, self.budget)?;
        let (patterns, authorize) = (&self.program.patterns, self.bindings.authorize);
        (overload.run)(&mut Arguments { values: &values, budget: self.budget, patterns, authorize })
    }
}

fn found<'a>(value: Option<Value<'a>>, key: &Value, access: Access) -> Outcome<Value<'a>> {
    match (access, value) {
        (Access::Test, value) => Ok(value.is_some().into()),
        (Access::Optional, value) => Value::optional(value),
        (Access::Plain, Some(value)) => Ok(value),
        (Access::Plain, None) => match key {
            Value::String(name) => fail(format_args!("no such key: {:.256}", &**name)),
            _ => fail(format_args!("no such key: {}", key.whole().map_or(key.kind().to_owned(), |n| n.to_string()))),
        },
    }
}
