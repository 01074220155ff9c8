//! The interpreter. It evaluates an expression and counts its actual cost as Kubernetes does.

mod program;

use std::collections::BTreeMap;
use std::rc::Rc;

use coracle_json::Value as Json;

pub use self::program::{Bindings, Program};
pub(crate) use self::program::{Requirement, Variable};
use crate::budget::{EvalResult, fail};
use crate::library::{self, Arguments, LIST_COST, MAP_COST, STRUCT_COST};
use crate::syntax::{Access, Call, Comprehension, Expr, Literal, Macro, Node};
use crate::value::{Map, Text, Value};
use crate::{Budget, EvalError, types};

/// The maximum depth to which the entries of `variables` may refer to one another.
const MAX_COMPOSITION: usize = 100;

/// A set of bindings, with a cache of the `variables` that have been evaluated for them. Expressions that share an
/// activation pay for each variable only once.
pub struct Activation<'a> {
    bindings: &'a Bindings<'a>,
    composed: BTreeMap<&'a str, EvalResult<Value<'a>>>,
    composing: usize,
}

impl<'a> Activation<'a> {
    /// Creates an activation in which no variable has been evaluated.
    pub fn new(bindings: &'a Bindings<'a>) -> Self {
        Self { bindings, composed: BTreeMap::new(), composing: 0 }
    }

    /// Evaluates a program, and deducts its cost from `budget`.
    pub fn evaluate(&mut self, program: &'a Program, budget: &mut Budget) -> Result<Json, EvalError> {
        budget.allocated = 0;
        self.run(program, budget)?.to_json(budget)
    }

    /// Evaluates one expression or variable. Each has its own cost limit.
    fn run(&mut self, program: &'a Program, budget: &mut Budget) -> EvalResult<Value<'a>> {
        let outer_cost = std::mem::take(&mut budget.cost);
        let outcome =
            Evaluator { activation: self, declared: &program.used, budget, locals: Vec::new() }.node(&program.root);
        let cost = std::mem::replace(&mut budget.cost, outer_cost);
        budget.deduct(cost).and(outcome)
    }

    fn variable(&mut self, name: &'a str, budget: &mut Budget) -> EvalResult<Value<'a>> {
        if let Some(known) = self.composed.get(name) {
            return known.clone();
        }
        budget.step(self.bindings.composed.len())?;
        let Some((_, program)) = self.bindings.composed.iter().find(|(bound, _)| bound == name) else {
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

/// Evaluates a node that reads no variable, to find out at compile time whether it fails.
pub(crate) fn check_constant(node: &Node) -> EvalResult<()> {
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

/// A comprehension variable.
struct Local<'a> {
    name: &'a str,
    /// The value of a `cel.bind` may be a failure, which counts only if the variable is read.
    value: EvalResult<Value<'a>>,
    /// The cost that Kubernetes charges when the variable is first read.
    deferred_cost: u64,
}

/// The state of `&&` or `||` over terms that may fail. A term that short-circuits wins over an error, whichever comes
/// first.
struct LogicalResult {
    short_circuit: bool,
    failure: Option<EvalError>,
}

impl LogicalResult {
    fn is_decided_by(&mut self, term: EvalResult<Value>) -> EvalResult<bool> {
        match term.and_then(|term| term.as_bool()) {
            Ok(truth) => Ok(truth == self.short_circuit),
            Err(failure @ EvalError::Failed(_)) => {
                self.failure.get_or_insert(failure);
                Ok(false)
            }
            Err(over_budget) => Err(over_budget),
        }
    }

    fn undecided<'a>(self) -> EvalResult<Value<'a>> {
        self.failure.map_or(Ok(Value::Bool(!self.short_circuit)), Err)
    }
}

impl<'a> Evaluator<'a, '_> {
    fn node(&mut self, node: &'a Node) -> EvalResult<Value<'a>> {
        let own_cost = match &node.expr {
            _ if node.is_constant => 0,
            Expr::Name(_) | Expr::Select(..) | Expr::Index(..) => attribute_base_cost(node),
            Expr::List(_) => LIST_COST,
            Expr::Map(_) => MAP_COST,
            Expr::Struct(..) => STRUCT_COST,
            _ => 0,
        };
        self.budget.spend(own_cost)?;
        let allocated = self.budget.allocated;
        let value = self.value(node)?;
        // A scalar result holds none of the memory that was allocated to compute it.
        if matches!(value, Value::Bool(_) | Value::Int(_) | Value::Uint(_) | Value::Double(_)) {
            self.budget.allocated = allocated;
        }
        Ok(value)
    }

    /// Evaluates a node without charging for the node itself.
    fn value(&mut self, node: &'a Node) -> EvalResult<Value<'a>> {
        self.budget.step(4)?;
        crate::with_stack_growth(|| match &node.expr {
            Expr::Literal(literal) => literal_value(literal, self.budget),
            Expr::Name(name) => self.name(name),
            Expr::Select(..) | Expr::Index(..) | Expr::Conditional(_) => self.resolve(node)?.into_value(),
            Expr::Call(call) => self.call(call, node.is_constant),
            Expr::Logic { short_circuit, terms } => {
                let mut logical = LogicalResult { short_circuit: *short_circuit, failure: None };
                for term in terms {
                    if logical.is_decided_by(self.node(term))? {
                        return Ok(Value::Bool(*short_circuit));
                    }
                }
                logical.undecided()
            }
            Expr::List(items) => {
                let items = items.iter().filter_map(|(item, access)| self.element(item, *access).transpose());
                let list = Value::list(items.collect::<EvalResult<_>>()?)?;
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
            Expr::Struct(name, fields) => self.structure(name, fields),
            Expr::Comprehension(comprehension) if comprehension.macro_kind.is_over_optional() => {
                self.map_optional(comprehension)
            }
            Expr::Comprehension(comprehension) if comprehension.macro_kind == Macro::Bind => self.bind(comprehension),
            Expr::Comprehension(comprehension) => self.comprehension(comprehension),
        })
    }

    fn structure(&mut self, name: &'a str, fields: &'a [(String, Node, Access)]) -> EvalResult<Value<'a>> {
        let mut made = Vec::new();
        for (field, value, access) in fields {
            let Some(value) = self.element(value, *access)? else { continue };
            if is_text_field(name, field) {
                match &value {
                    // An empty string is the same as a field that is not set.
                    Value::String(text) if text.is_empty() => continue,
                    Value::String(_) => {}
                    other => return fail(format_args!("the {field} of a {name} is {}, not a string", other.kind())),
                }
            }
            made.push((Value::String(Text::Borrowed(field)), value));
        }
        Map::new(made, self.budget).map(|fields| Value::Struct(name, fields))
    }

    fn element(&mut self, node: &'a Node, access: Access) -> EvalResult<Option<Value<'a>>> {
        match (self.node(node)?, access) {
            (Value::Optional(inner), Access::Optional) => inner.first(self.budget),
            (other, Access::Optional) => fail(format_args!("expected an optional, found {}", other.kind())),
            (value, _) => Ok(Some(value)),
        }
    }

    fn local(&mut self, name: &str) -> Option<&mut Local<'a>> {
        self.locals.iter_mut().rev().find(|local| local.name == name)
    }

    fn name(&mut self, name: &str) -> EvalResult<Value<'a>> {
        if let Some(local) = self.local(name) {
            let value = local.value.clone();
            let cost = std::mem::take(&mut local.deferred_cost);
            return self.budget.spend(cost).and(value);
        }
        let Some(variable) = self.declared.get(name) else {
            return Ok(types::NAMES.into_iter().find(|item| *item == name).map_or(Value::Null, Value::Type));
        };
        let bindings = self.activation.bindings;
        let kind = variable.ty.name();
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

    fn call(&mut self, call: &'a Call, is_constant: bool) -> EvalResult<Value<'a>> {
        if let ("or" | "orValue", [receiver, alternative]) = (&*call.name, &call.arguments[..]) {
            return match self.node(receiver)? {
                Value::Optional(inner) if inner.len() == 0 => self.node(alternative),
                Value::Optional(inner) if call.name == "orValue" => {
                    Ok(inner.first(self.budget)?.unwrap_or(Value::Null))
                }
                other => Ok(other),
            };
        }
        let mut values = Vec::with_capacity(call.arguments.len());
        let mut failure = None;
        for argument in &call.arguments {
            match self.node(argument) {
                Ok(value) => values.push(value),
                // If the first of two arguments fails, Kubernetes still evaluates the second and charges for the call.
                Err(own @ EvalError::Failed(_)) if call.arguments.len() <= 2 => {
                    failure.get_or_insert(own);
                    values.push(Value::Null);
                }
                Err(error) => return Err(error),
            }
        }
        let overload = call.resolved.iter().chain(&call.overloads).find(|overload| overload.accepts(&values));
        let result = match (failure, overload) {
            (Some(failure), _) => Err(failure),
            (None, Some(overload)) => {
                self.budget.scan(values.iter().map(Value::text_bytes).sum())?;
                let authorize = self.activation.bindings.authorize;
                (overload.run)(&mut Arguments {
                    values: &values,
                    budget: self.budget,
                    overloads: &call.overloads,
                    resolved: call.resolved,
                    pattern: call.pattern.as_ref(),
                    authorize,
                })
            }
            (None, None) => {
                let kinds: Vec<&str> = values.iter().map(Value::kind).collect();
                fail(format_args!("no such overload: '{}' applied to ({})", call.name, kinds.join(", ")))
            }
        };
        let value = result.as_ref().unwrap_or(&Value::Null);
        self.budget.allocate(value.unshared_bytes())?;
        let charged_overload = call.resolved.as_ref().or(overload).or(call.overloads.first());
        if let Some(overload) = charged_overload.filter(|_| !is_constant && !call.is_free) {
            let cost = overload.cost_model.actual(&values, value, call.resolved.is_some(), self.budget)?;
            self.budget.spend(cost)?;
        }
        result
    }

    /// Evaluates an attribute, which is an operand followed by a chain of qualifiers: field selections and indexes.
    ///
    /// Kubernetes charges one unit for the attribute and one for each qualifier. A conditional is an attribute too. An
    /// attribute that is a branch of a conditional, or an index, costs only its qualifiers.
    fn resolve(&mut self, node: &'a Node) -> EvalResult<Resolved<'a>> {
        self.budget.step(4)?;
        crate::with_stack_growth(|| match &node.expr {
            Expr::Select(operand, field, access) => {
                let operand = match &operand.expr {
                    Expr::Name(name) if name == "variables" && self.local(name).is_none() => {
                        self.budget.spend(1)?;
                        return Ok(found(Some(self.activation.variable(field, self.budget)?), *access, false));
                    }
                    _ => self.resolve(operand)?,
                };
                self.qualify(operand, *access, |_| Ok(Value::String(Text::Borrowed(field))))
            }
            Expr::Index(pair, access) => {
                let operand = self.resolve(&pair[0])?;
                self.qualify(operand, *access, |evaluator| evaluator.resolve(&pair[1])?.into_value())
            }
            Expr::Conditional(parts) => {
                let chosen = if self.node(&parts[0])?.as_bool()? { &parts[1] } else { &parts[2] };
                self.resolve(chosen)
            }
            Expr::Name(_) => self.value(node).map(Resolved::Operand),
            _ => self.node(node).map(Resolved::Operand),
        })
    }

    fn qualify(
        &mut self,
        operand: Resolved<'a>,
        access: Access,
        key: impl FnOnce(&mut Self) -> EvalResult<Value<'a>>,
    ) -> EvalResult<Resolved<'a>> {
        let (operand, in_optional) = match operand {
            // Kubernetes unwraps an optional operand to its raw JSON, so formats and escaped names do not apply to it.
            Resolved::Operand(Value::Optional(inner)) => (inner.first(self.budget)?.map(Value::without_schema), true),
            Resolved::Operand(value) | Resolved::Plain(value) => (Some(value), false),
            Resolved::Optional(inner) => (inner, true),
        };
        let Some(operand) = operand else { return Ok(found(None, access, true)) };
        let may_be_absent = in_optional || access == Access::Optional;
        let looked_up = key(self).and_then(|key| match self.look_up(&operand, &key)? {
            None if access == Access::Plain && !in_optional => missing(&operand, &key).map(Some),
            value => Ok(value),
        });
        self.budget.spend((!may_be_absent || matches!(looked_up, Ok(Some(_)))).into())?;
        Ok(found(looked_up?, access, in_optional))
    }

    fn look_up(&mut self, operand: &Value<'a>, key: &Value<'a>) -> EvalResult<Option<Value<'a>>> {
        match (operand, key.as_integer()) {
            _ if !["bool", "double", "int", "string", "uint"].contains(&key.kind()) => {
                fail(format_args!("invalid qualifier type: {}", key.kind()))
            }
            (Value::Map(map @ Map::Json(_, Some(shape))), _) if shape.has_every_key => {
                Ok(map.get(key, self.budget)?.or_else(|| Some(Value::Map(Map::Owned(Rc::default(), 1)))))
            }
            (Value::Map(map) | Value::Struct(_, map), _) => map.get(key, self.budget),
            (Value::List(list), Some(index)) => list.get(usize::try_from(index).unwrap_or(usize::MAX), self.budget),
            (Value::List(_), None) => fail(format_args!("unsupported index type '{}' in list", key.kind())),
            _ => Ok(None),
        }
    }

    /// Evaluates a macro, at the cost of the loop over an accumulator that Kubernetes expands it to.
    fn comprehension(&mut self, comprehension: &'a Comprehension) -> EvalResult<Value<'a>> {
        let range = self.node(&comprehension.range)?;
        let mut entries = match &range {
            Value::List(_) => Vec::new().into_iter(),
            Value::Map(map) => map.entries(self.budget)?.into_iter(),
            _ => return not_a_range(&range),
        };
        let condition_cost = match comprehension.macro_kind {
            Macro::All => 2,
            Macro::Exists => 3,
            _ => 0,
        };
        self.budget.spend(if comprehension.macro_kind == Macro::ExistsOne { 2 } else { 1 })?;
        let mut logical = LogicalResult { short_circuit: comprehension.macro_kind == Macro::Exists, failure: None };
        let mut results = Vec::new();
        for index in 0..range.len() {
            let (key, value) = match &range {
                Value::List(list) => (index.into(), list.get(index, self.budget)?.unwrap_or(Value::Null)),
                _ => entries.next().unwrap_or((Value::Null, Value::Null)),
            };
            let element = if matches!(range, Value::Map(_)) { &key } else { &value }.clone();
            let bound =
                if comprehension.variables.len() == 2 { [key.clone(), value] } else { [element.clone(), value] };
            let Some(result) = self.iterate(comprehension, bound, 0).transpose() else { continue };
            match comprehension.macro_kind {
                Macro::All | Macro::Exists => {
                    self.budget.spend(condition_cost + 1)?;
                    if logical.is_decided_by(result)? {
                        // The expanded loop ends only when its condition is tested for the next element, which has a
                        // cost.
                        self.budget.spend(if index + 1 < range.len() { condition_cost } else { 0 })?;
                        return Ok(logical.short_circuit.into());
                    }
                }
                Macro::Filter | Macro::ExistsOne => {
                    if result?.as_bool()? {
                        self.budget.spend(if comprehension.macro_kind == Macro::Filter { LIST_COST + 3 } else { 2 })?;
                        results.push((key, element));
                    }
                }
                macro_kind => {
                    let list_cost =
                        if macro_kind == Macro::ToList && !comprehension.body.is_constant { LIST_COST } else { 0 };
                    self.budget.spend(list_cost + if macro_kind == Macro::ToMap { 3 } else { 2 })?;
                    results.push((key, result?));
                }
            }
        }
        self.collect_results(comprehension.macro_kind, results, logical)
    }

    fn bind(&mut self, comprehension: &'a Comprehension) -> EvalResult<Value<'a>> {
        let value = match self.node(&comprehension.range) {
            Err(failure @ EvalError::Failed(_)) => Err(failure),
            outcome => Ok(outcome?),
        };
        let name = comprehension.variables.first().map_or("", String::as_str);
        self.locals.push(Local { name, value, deferred_cost: 0 });
        let result = self.node(&comprehension.body);
        self.locals.pop();
        result
    }

    fn map_optional(&mut self, comprehension: &'a Comprehension) -> EvalResult<Value<'a>> {
        let before = self.budget.cost;
        let target = self.node(&comprehension.range);
        self.budget.spend(1)?;
        let inner = match target? {
            Value::Optional(inner) => inner.first(self.budget)?,
            other => return not_a_range(&other),
        };
        let Some(inner) = inner else { return self.budget.spend(1).and_then(|()| Value::optional(None)) };
        // The expansion evaluates the target again, to call `value()` on it.
        let result = self.iterate(comprehension, [inner, Value::Null], self.budget.cost - before);
        let wraps = comprehension.macro_kind == Macro::OptMap;
        self.budget.spend(wraps.into())?;
        let result = result?;
        if wraps { Value::optional(result) } else { Ok(result.unwrap_or(Value::Null)) }
    }

    /// Evaluates the body for one element, or returns `None` if the filter excludes the element.
    fn iterate(
        &mut self,
        comprehension: &'a Comprehension,
        bound: [Value<'a>; 2],
        deferred_cost: u64,
    ) -> EvalResult<Option<Value<'a>>> {
        let outer = self.locals.len();
        self.locals.extend(comprehension.variables.iter().zip(bound).map(|(name, value)| Local {
            name,
            value: Ok(value),
            deferred_cost,
        }));
        let passes = comprehension.filter.as_ref().map_or(Ok(true), |filter| self.node(filter)?.as_bool());
        let result = passes.and_then(|passes| passes.then(|| self.node(&comprehension.body)).transpose());
        self.locals.truncate(outer);
        result
    }

    fn collect_results(
        &mut self,
        macro_kind: Macro,
        results: Vec<(Value<'a>, Value<'a>)>,
        logical: LogicalResult,
    ) -> EvalResult<Value<'a>> {
        match macro_kind {
            Macro::All | Macro::Exists => logical.undecided(),
            Macro::ExistsOne => Ok((results.len() == 1).into()),
            Macro::ToMap => Map::new(results, self.budget).map(Value::Map),
            Macro::ToEntries => {
                let mut entries = Vec::new();
                for (_, result) in results {
                    let Value::Map(map) = result else { return fail("no such overload: expected a map") };
                    self.budget.allocate(map.len() * 2 * size_of::<Value>())?;
                    entries.extend(map.entries(self.budget)?);
                }
                Map::distinct(entries, self.budget).map(Value::Map)
            }
            _ => Value::list(results.into_iter().map(|(_, value)| value).collect()),
        }
    }
}

/// The intermediate result of resolving an attribute.
enum Resolved<'a> {
    /// The operand, before any qualifier is applied.
    Operand(Value<'a>),
    Plain(Value<'a>),
    /// The result after a qualifier with `?`, which makes the rest of the chain optional too.
    Optional(Option<Value<'a>>),
}

impl<'a> Resolved<'a> {
    fn into_value(self) -> EvalResult<Value<'a>> {
        match self {
            Self::Operand(value) | Self::Plain(value) => Ok(value),
            Self::Optional(inner) => Value::optional(inner),
        }
    }
}

/// Returns the cost of an attribute apart from its qualifiers.
fn attribute_base_cost(mut node: &Node) -> u64 {
    loop {
        node = match &node.expr {
            Expr::Select(_, _, Access::Test) | Expr::Conditional(_) => return 0,
            Expr::Comprehension(comprehension) if comprehension.macro_kind.is_over_optional() => return 0,
            Expr::Select(operand, ..) => operand,
            Expr::Index(pair, _) => &pair[0],
            _ => return 1,
        };
    }
}

fn found(value: Option<Value<'_>>, access: Access, in_optional: bool) -> Resolved<'_> {
    match (access, value) {
        (Access::Test, value) => Resolved::Plain(value.is_some().into()),
        (Access::Plain, Some(value)) if !in_optional => Resolved::Plain(value),
        (_, value) => Resolved::Optional(value),
    }
}

fn is_text_field(type_name: &str, field: &str) -> bool {
    types::Type::of_struct_field(type_name, field).is_some_and(|ty| ty.is("string"))
}

/// Reads a key that the operand does not have. That fails, except that a struct's fields have zero values.
fn missing<'a>(operand: &Value, key: &Value) -> EvalResult<Value<'a>> {
    if let (Value::Struct(name, _), Value::String(field)) = (operand, key) {
        return Ok(if is_text_field(name, field) { "".into() } else { Value::Null });
    }
    let problem = if matches!(operand, Value::List(_)) { "index out of bounds" } else { "no such key" };
    match key {
        Value::String(name) => fail(format_args!("{problem}: {:.256}", &**name)),
        other => fail(format_args!("{problem}: {}", other.to_cel_string()?)),
    }
}

fn not_a_range<T>(range: &Value) -> EvalResult<T> {
    fail(format_args!("no such overload: {} cannot be the range of this macro", range.kind()))
}

fn literal_value<'a>(literal: &'a Literal, budget: &mut Budget) -> EvalResult<Value<'a>> {
    Ok(match literal {
        Literal::Null => Value::Null,
        Literal::Bool(set) => Value::Bool(*set),
        Literal::Int(int) => Value::Int(*int),
        Literal::Uint(uint) => Value::Uint(*uint),
        Literal::Double(double) => Value::Double(*double),
        Literal::String(text) => Value::String(Text::Borrowed(text)),
        Literal::Bytes(bytes) => budget.allocate(bytes.len()).map(|()| Value::Bytes(bytes[..].into()))?,
    })
}
