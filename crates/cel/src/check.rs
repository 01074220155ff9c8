//! Finds the type of an expression, and the most that it can cost.

mod call;
mod known;
mod loops;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) use known::Known;
use regex::Regex;

use crate::program::Variable;
use crate::syntax::{Access, Expr, Fault, Literal, Node, fault};
use crate::types::{self, Type};
use crate::{Environment, Program};

const LIST_COST: u64 = 10;
const MAP_COST: u64 = 30;

type Checked<T = Known> = Result<T, Fault>;

pub(crate) fn check(environment: &Environment, root: Node) -> Checked<Program> {
    let (locals, used, patterns) = Default::default();
    let mut checker = Checker { environment, locals, used, patterns, cost: 0, mixed_literals: false };
    let result = checker.node(&root)?.of;
    let Checker { used, patterns, cost, .. } = checker;
    Ok(Program { root, result, cost, used, patterns })
}

struct Checker<'a> {
    environment: &'a Environment,
    locals: Vec<(String, Known)>,
    used: BTreeMap<&'static str, Variable>,
    patterns: BTreeMap<String, Arc<Regex>>,
    cost: u64,
    /// Only the arguments of `format` may mix types in one list.
    mixed_literals: bool,
}

impl Checker<'_> {
    fn charge(&mut self, cost: u64) {
        self.cost = self.cost.saturating_add(cost);
    }

    /// Checks a part that does not run exactly once, and gives its cost instead of adding it.
    fn apart<T>(&mut self, part: impl FnOnce(&mut Self) -> Checked<T>) -> Checked<(T, u64)> {
        let before = std::mem::take(&mut self.cost);
        let checked = part(self)?;
        Ok((checked, std::mem::replace(&mut self.cost, before)))
    }

    fn node(&mut self, node: &Node) -> Checked {
        crate::deeper(|| match &node.expr {
            Expr::Literal(literal) => Ok(literal_type(literal)),
            Expr::Name(name) => self.name(node.at, name),
            Expr::Select(operand, field, access) => self.select(node.at, operand, field, *access),
            Expr::Index(pair, access) => self.index(node.at, pair, *access),
            Expr::Call(call) => self.call(node.at, call),
            Expr::Logic { terms, .. } => {
                terms.iter().try_for_each(|term| self.condition(term)).map(|()| Known::of(Type::BOOL))
            }
            Expr::Choice(parts) => self.choice(node.at, parts),
            Expr::List(items) => {
                self.charge(LIST_COST);
                Ok(self.alike(items.iter().map(|(item, access)| (item, *access)))?.collected(None, items.len() as u64))
            }
            Expr::Map(entries) => {
                self.charge(MAP_COST);
                let key = self.alike(entries.iter().map(|([key, _], _)| (key, Access::Plain)))?;
                let value = self.alike(entries.iter().map(|([_, value], access)| (value, *access)))?;
                Ok(value.collected(Some(key.of), entries.len() as u64))
            }
            Expr::Loop(each) => self.repeat(node.at, each),
        })
    }

    fn condition(&mut self, node: &Node) -> Checked<()> {
        let found = self.node(node)?.of;
        if found.join(&Type::BOOL).is_some() { Ok(()) } else { mismatch(node.at, "bool", &found) }
    }

    fn local(&self, name: &str) -> Option<&Known> {
        self.locals.iter().rev().find(|(each, _)| each == name).map(|(_, known)| known)
    }

    fn name(&mut self, at: usize, name: &str) -> Checked {
        self.charge(1);
        if let Some(known) = self.local(name) {
            Ok(known.clone())
        } else if let Some((name, variable)) = self.environment.variables.get_key_value(name) {
            Ok(self.used.entry(name).or_insert_with(|| variable.clone()).known.clone())
        } else if types::NAMES.contains(&name) {
            Ok(Known::sized(Type::Simple("type"), 0))
        } else {
            fault(at, format!("undeclared reference to '{name}'"))
        }
    }

    fn select(&mut self, at: usize, operand: &Node, field: &str, access: Access) -> Checked {
        let undefined = || Fault { at, problem: format!("undefined field '{field}'") };
        if matches!(&operand.expr, Expr::Name(name) if name == "variables" && self.local(name).is_none()) {
            return Ok(accessed(self.environment.composed.get(field).ok_or_else(undefined)?.clone(), access, false));
        }
        let operand = self.node(operand)?;
        let held = operand.held();
        let target = held.as_ref().unwrap_or(&operand);
        let selected = match (&target.of, target.entry()) {
            (Type::Object(shape), _) => Known::shaped(&shape.field(field).ok_or_else(undefined)?.1),
            (of, Some((_, value))) if !of.is("list") => value,
            (of, _) => return fault(at, format!("type '{of}' does not support field selection")),
        };
        self.charge((access != Access::Test && held.is_none() && !matches!(target.of, Type::Dyn)).into());
        Ok(accessed(selected, access, held.is_some()))
    }

    fn index(&mut self, at: usize, [operand, key]: &[Node; 2], access: Access) -> Checked {
        let (operand, key) = (self.node(operand)?, self.node(key)?);
        let held = operand.held();
        self.charge(1);
        match held.as_ref().unwrap_or(&operand).entry() {
            Some((wanted, value)) if wanted.of.join(&key.of).is_some() => Ok(accessed(value, access, held.is_some())),
            _ => call::no_overload(at, "_[_]", &[operand, key]),
        }
    }

    fn choice(&mut self, at: usize, [condition, then, otherwise]: &[Node; 3]) -> Checked {
        self.condition(condition)?;
        let (then, then_cost) = self.apart(|checker| checker.node(then))?;
        let (otherwise, otherwise_cost) = self.apart(|checker| checker.node(otherwise))?;
        self.charge(then_cost.max(otherwise_cost));
        match then.join(&otherwise) {
            Some(either) => Ok(either),
            None => call::no_overload(at, "_?_:_", &[Known::of(Type::BOOL), then, otherwise]),
        }
    }

    /// What the elements of a literal have in common.
    fn alike<'n>(&mut self, elements: impl Iterator<Item = (&'n Node, Access)>) -> Checked {
        let mut all: Option<Known> = None;
        for (node, access) in elements {
            let mut element = self.node(node)?;
            if access == Access::Optional && !matches!(element.of, Type::Dyn) {
                element = element.held().map_or_else(|| mismatch(node.at, "optional", &element.of), Ok)?;
            }
            let before = all.as_ref().unwrap_or(&element);
            let one_untyped = matches!(before.of, Type::Dyn) != matches!(element.of, Type::Dyn);
            all = Some(match before.join(&element).filter(|_| !one_untyped) {
                Some(both) => both,
                None if self.mixed_literals => Known::of(Type::Dyn),
                None => return mismatch(node.at, &before.of.to_string(), &element.of),
            });
        }
        Ok(all.unwrap_or(Known::of(Type::Dyn)))
    }
}

fn accessed(value: Known, access: Access, through_optional: bool) -> Known {
    match access {
        Access::Test => Known::of(Type::BOOL),
        Access::Plain if !through_optional => value,
        _ => value.optional(),
    }
}

fn mismatch<T>(at: usize, expected: &str, found: &Type) -> Checked<T> {
    fault(at, format!("expected type '{expected}' but found '{found}'"))
}

fn literal_type(literal: &Literal) -> Known {
    let (name, size) = match literal {
        Literal::Null => ("null", 1),
        Literal::Bool(_) => ("bool", 1),
        Literal::Int(_) => ("int", 1),
        Literal::Uint(_) => ("uint", 1),
        Literal::Double(_) => ("double", 1),
        Literal::String(text) => ("string", text.chars().count()),
        Literal::Bytes(bytes) => ("bytes", bytes.len()),
    };
    Known::sized(Type::Simple(name), size as u64)
}
