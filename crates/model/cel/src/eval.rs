//! Evaluates an expression, and counts its actual cost as Kubernetes does.

mod attribute;
mod loops;

use std::collections::BTreeMap;

use coracle_json::Value as Json;

use crate::budget::{Outcome, fail};
use crate::library::{self, Arguments, LIST_COST, MAP_COST};
use crate::program::Variable;
use crate::syntax::{Access, Call, Expr, Node};
use crate::value::{Map, Value};
use crate::{Bindings, Budget, EvalError, Program, types};

/// How many of `variables` may be waiting on one another.
const MAX_COMPOSITION: usize = 100;

/// Bindings, with the values of the `variables` that have been evaluated for them. Expressions that share an
/// activation pay for each variable once.
pub struct Activation<'a> {
    bindings: &'a Bindings<'a>,
    composed: BTreeMap<&'a str, Outcome<Value<'a>>>,
    composing: usize,
}

impl<'a> Activation<'a> {
    pub fn new(bindings: &'a Bindings<'a>) -> Self {
        Self { bindings, composed: BTreeMap::new(), composing: 0 }
    }

    pub fn evaluate(&mut self, program: &'a Program, budget: &mut Budget) -> Result<Json, EvalError> {
        budget.allocated = 0;
        self.run(program, budget)?.to_json(budget)
    }

    /// Each expression, and each variable within it, has a cost limit of its own.
    fn run(&mut self, program: &'a Program, budget: &mut Budget) -> Outcome<Value<'a>> {
        let outer_cost = std::mem::take(&mut budget.cost);
        let outcome =
            Evaluator { activation: self, declared: &program.used, budget, locals: Vec::new() }.node(&program.root);
        let cost = std::mem::replace(&mut budget.cost, outer_cost);
        budget.deduct(cost).and(outcome)
    }

    fn variable(&mut self, name: &'a str, budget: &mut Budget) -> Outcome<Value<'a>> {
        if let Some(known) = self.composed.get(name) {
            return known.clone();
        }
        budget.step(self.bindings.composed.len())?;
        let Some((_, program)) = self.bindings.composed.iter().find(|(each, _)| each == name) else {
            return fail(format_args!("no such key: {name}"));
        };
        if self.composing == MAX_COMPOSITION {
            return fail(format_args!("variables nest more than {MAX_COMPOSITION} deep"));
        }
        let allocated = budget.allocated;
        self.composing += 1;
        let outcome = match self.run(program, budget) {
            Err(why @ (EvalError::Failed(_) | EvalError::TooCostly)) => {
                fail(format_args!("composited variable {name:?} fails to evaluate: {why}"))
            }
            other => other,
        };
        self.composing -= 1;
        budget.retained += std::mem::replace(&mut budget.allocated, allocated).saturating_sub(allocated);
        self.composed.entry(name).or_insert(outcome).clone()
    }
}

/// Evaluates a node that reads no variable, to learn whether it fails.
pub(crate) fn check_constant(node: &Node) -> Outcome<()> {
    let bindings = Bindings::default();
    let declared = BTreeMap::new();
    let activation = &mut Activation::new(&bindings);
    let budget = &mut Budget::for_validation();
    Evaluator { activation, declared: &declared, budget, locals: Vec::new() }.node(node).map(drop)
}

struct Evaluator<'a, 'b> {
    activation: &'b mut Activation<'a>,
    declared: &'a BTreeMap<&'static str, Variable>,
    budget: &'b mut Budget,
    locals: Vec<Local<'a>>,
}

/// A macro's variable.
struct Local<'a> {
    name: &'a str,
    value: Value<'a>,
    /// What Kubernetes charges when the variable is first read.
    deferred_cost: u64,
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
        let own_cost = match &node.expr {
            _ if node.is_constant => 0,
            Expr::Name(_) | Expr::Select(..) | Expr::Index(..) => attribute::base_cost(node),
            Expr::List(_) => LIST_COST,
            Expr::Map(_) => MAP_COST,
            _ => 0,
        };
        self.budget.spend(own_cost)?;
        let allocated = self.budget.allocated;
        let value = self.value(node)?;
        // Whatever was built on the way to a number or a truth has been dropped.
        if matches!(value, Value::Bool(_) | Value::Int(_) | Value::Uint(_) | Value::Double(_)) {
            self.budget.allocated = allocated;
        }
        Ok(value)
    }

    /// Evaluates a node without charging for the node itself.
    fn value(&mut self, node: &'a Node) -> Outcome<Value<'a>> {
        self.budget.step(4)?;
        crate::deeper(|| match &node.expr {
            Expr::Literal(literal) => Value::literal(literal, self.budget),
            Expr::Name(name) => self.name(name),
            Expr::Select(..) | Expr::Index(..) | Expr::Choice(_) => self.resolve(node)?.into_value(),
            Expr::Call(call) => self.call(call, node.is_constant),
            Expr::Logic { deciding, terms } => {
                let mut verdict = Verdict { deciding: *deciding, failure: None };
                for term in terms {
                    if verdict.is_decided_by(self.node(term))? {
                        return Ok(Value::Bool(*deciding));
                    }
                }
                verdict.undecided()
            }
            Expr::List(items) => {
                let items = items.iter().filter_map(|(item, access)| self.element(item, *access).transpose());
                let list = Value::list(items.collect::<Outcome<_>>()?)?;
                self.budget.allocate(list.unshared_bytes()).map(|()| list)
            }
            Expr::Map(entries) => {
                let mut made = Vec::new();
                for ([key, value], access) in entries {
                    let key = self.node(key)?;
                    made.extend(self.element(value, *access)?.map(|value| (key, value)));
                }
                Map::new(made, self.budget).map(Value::Map)
            }
            Expr::Loop(each) if each.fold.is_over_optional() => self.map_optional(each),
            Expr::Loop(each) => self.repeat(each),
        })
    }

    fn element(&mut self, node: &'a Node, access: Access) -> Outcome<Option<Value<'a>>> {
        match (self.node(node)?, access) {
            (Value::Optional(held), Access::Optional) => held.first(self.budget),
            (other, Access::Optional) => fail(format_args!("expected an optional, found {}", other.kind())),
            (value, _) => Ok(Some(value)),
        }
    }

    fn local(&mut self, name: &str) -> Option<&mut Local<'a>> {
        self.locals.iter_mut().rev().find(|local| local.name == name)
    }

    fn name(&mut self, name: &str) -> Outcome<Value<'a>> {
        if let Some(local) = self.local(name) {
            let value = local.value.clone();
            let cost = std::mem::take(&mut local.deferred_cost);
            return self.budget.spend(cost).map(|()| value);
        }
        let Some(variable) = self.declared.get(name) else {
            return Ok(types::NAMES.into_iter().find(|each| *each == name).map_or(Value::Null, Value::Type));
        };
        let bindings = self.activation.bindings;
        let kind = variable.of.name();
        match (bindings.get(name), kind) {
            (_, "Authorizer" | "ResourceCheck") => Ok(library::authorizer(kind, bindings.get("request"))),
            (Some(json), _) => {
                let value = Value::read(json, variable.shape.as_deref(), self.budget)?;
                if kind == "optional" && !bindings.unwraps_optionals { Value::optional(Some(value)) } else { Ok(value) }
            }
            (None, "optional") if !bindings.unwraps_optionals => Value::optional(None),
            (None, _) if variable.shape.is_some() => fail(format_args!("no such attribute(s): {name}")),
            (None, _) => Ok(Value::Null),
        }
    }

    fn call(&mut self, call: &'a Call, is_constant: bool) -> Outcome<Value<'a>> {
        if let ("or" | "orValue", [receiver, alternative]) = (&*call.name, &call.arguments[..]) {
            return match self.node(receiver)? {
                Value::Optional(held) if held.len() == 0 => self.node(alternative),
                Value::Optional(held) if call.name == "orValue" => Ok(held.first(self.budget)?.unwrap_or(Value::Null)),
                other => Ok(other),
            };
        }
        let mut values = Vec::with_capacity(call.arguments.len());
        let mut failure = None;
        for argument in &call.arguments {
            match self.node(argument) {
                Ok(value) => values.push(value),
                // Kubernetes goes on to the second of two arguments, and charges for the call, though one has failed.
                Err(own @ EvalError::Failed(_)) if call.arguments.len() <= 2 => {
                    failure.get_or_insert(own);
                    values.push(Value::Null);
                }
                Err(error) => return Err(error),
            }
        }
        let overload = call.resolved.iter().chain(&call.overloads).find(|overload| overload.takes(&values));
        let result = match (failure, overload) {
            (Some(failure), _) => Err(failure),
            (None, Some(overload)) => {
                self.budget.scan(values.iter().map(Value::text_bytes).sum())?;
                let authorize = self.activation.bindings.authorize;
                (overload.run)(&mut Arguments { values: &values, budget: self.budget, call, authorize })
            }
            (None, None) => {
                let kinds: Vec<&str> = values.iter().map(Value::kind).collect();
                fail(format_args!("no such overload: '{}' applied to ({})", call.name, kinds.join(", ")))
            }
        };
        let value = result.as_ref().unwrap_or(&Value::Null);
        self.budget.allocate(value.unshared_bytes())?;
        let priced = call.resolved.as_ref().or(overload).or(call.overloads.first());
        if let Some(overload) = priced.filter(|_| !is_constant && !call.is_free) {
            let cost = overload.price.actual(&values, value, call.resolved.is_some(), self.budget)?;
            self.budget.spend(cost)?;
        }
        result
    }
}
