//! Finds the type of an expression, and Kubernetes' estimate of the most that it can cost.

mod call;
mod known;
mod loops;

use std::collections::BTreeMap;

use known::Path;
pub(crate) use known::{Entries, Known, Size};

use crate::library::{LIST_COST, MAP_COST};
use crate::program::Variable;
use crate::syntax::{Access, Expr, Fault, Literal, Node, fault};
use crate::types::{self, Type};
use crate::{Environment, Program, Shape};

type Checked<T = Known> = Result<T, Fault>;

pub(crate) fn check(environment: &Environment, mut root: Node) -> Checked<Program> {
    let mut checker = Checker {
        environment,
        schema: environment.variables.values().find_map(|variable| variable.shape.as_deref()),
        locals: Vec::new(),
        used: BTreeMap::new(),
        cost: 0,
        mixed_literals: false,
    };
    let result = checker.node(&mut root)?.of;
    Ok(Program { root, result, cost: checker.cost, used: checker.used })
}

struct Checker<'a> {
    environment: &'a Environment,
    /// Where sizes are looked up. `self` and `oldSelf` have the same one.
    schema: Option<&'a Shape>,
    locals: Vec<(String, Known)>,
    used: BTreeMap<&'static str, Variable>,
    cost: u64,
    /// Only the arguments of `format` may mix types in one list.
    mixed_literals: bool,
}

/// What the elements of a literal have in common so far.
#[derive(Default)]
struct Elements(Option<(Type, Size)>);

impl Elements {
    fn finish(self) -> (Type, Size) {
        self.0.unwrap_or((Type::Unbound, Size::exactly(0)))
    }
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

    /// Also marks the node if it is constant, and notes its type.
    fn node(&mut self, node: &mut Node) -> Checked {
        let at = node.at;
        let known = crate::deeper(|| match &mut node.expr {
            Expr::Literal(literal) => {
                node.is_constant = true;
                Ok(literal_type(literal))
            }
            Expr::Name(name) => {
                node.is_constant = self.local(name).is_none() && types::NAMES.contains(&&**name);
                self.name(at, name)
            }
            Expr::Select(operand, field, access) => self.select(at, operand, field, *access),
            Expr::Index(pair, access) => self.index(at, pair, *access),
            Expr::Call(call) => {
                let known = self.call(at, call)?;
                call::fold_constants(node).or_else(|problem| fault(at, problem))?;
                Ok(known)
            }
            Expr::Logic { terms, .. } => {
                terms.iter_mut().try_for_each(|term| self.condition(term)).map(|()| Known::of(Type::BOOL))
            }
            Expr::Choice(parts) => self.choice(at, parts),
            Expr::List(items) => {
                let known = self.list(items)?;
                node.is_constant = items.iter().all(|(item, _)| item.is_constant);
                Ok(known)
            }
            Expr::Map(entries) => {
                let known = self.map(entries)?;
                node.is_constant = entries.iter().flat_map(|(pair, _)| pair).all(|part| part.is_constant);
                Ok(known)
            }
            Expr::Loop(each) => self.repeat(at, each),
        })?;
        node.kind = known.of.name();
        Ok(known)
    }

    fn measured(&mut self, node: &mut Node) -> Checked {
        let mut known = self.node(node)?;
        known.measure(self.schema);
        Ok(known)
    }

    fn condition(&mut self, node: &mut Node) -> Checked<()> {
        let found = self.node(node)?.of;
        if found.join(&Type::BOOL).is_some() { Ok(()) } else { mismatch(node.at, "bool", &found) }
    }

    fn local(&self, name: &str) -> Option<&Known> {
        self.locals.iter().rev().find(|(each, _)| each == name).map(|(_, known)| known)
    }

    fn name(&mut self, at: usize, name: &str) -> Checked {
        self.charge(1);
        let of = if let Some(known) = self.local(name) {
            return Ok(known.clone());
        } else if let Some((name, variable)) = self.environment.variables.get_key_value(name) {
            self.used.entry(name).or_insert_with(|| variable.clone()).of.clone()
        } else if let Some(name) = types::NAMES.into_iter().find(|each| *each == name) {
            Type::generic("type", vec![Type::Simple(name)])
        } else {
            return fault(at, format!("undeclared reference to '{name}'"));
        };
        Ok(Known { path: Path::default().append(name), ..Known::of(of) })
    }

    fn select(&mut self, at: usize, operand: &mut Node, field: &str, access: Access) -> Checked {
        let undefined = || Fault { at, problem: format!("undefined field '{field}'") };
        if matches!(&operand.expr, Expr::Name(name) if name == "variables" && self.local(name).is_none()) {
            let of = self.environment.composed.get(field).ok_or_else(undefined)?.clone();
            return Ok(Known::of(accessed(of, access, false)));
        }
        let operand = self.node(operand)?;
        let held = operand.of.held();
        let selected = match held.unwrap_or(&operand.of) {
            Type::Object(shape) => shape.field(field).ok_or_else(undefined)?.1.static_type(),
            of => match of.entry().filter(|_| !of.is("list")) {
                Some((_, value)) => value,
                None => return fault(at, format!("type '{of}' does not support field selection")),
            },
        };
        let (cost, path) = match access {
            Access::Plain => (operand.of.is("object") || operand.of.is("map"), operand.path.append(field)),
            Access::Optional => (true, Path::default()),
            Access::Test => (false, Path::default()),
        };
        self.charge(cost.into());
        Ok(Known { path, ..Known::of(accessed(selected, access, held.is_some())) })
    }

    fn index(&mut self, at: usize, [operand, key]: &mut [Node; 2], access: Access) -> Checked {
        let arguments = [self.measured(operand)?, self.measured(key)?];
        let name = if access == Access::Optional { "_[?_]" } else { "_[_]" };
        let (_, of) = call::resolve(at, name, crate::library::named(name), &arguments)?;
        let [operand, _] = arguments;
        let mut known = Known::of(of);
        if access == Access::Plain && operand.of.held().is_none() {
            known.size = operand.entries.map(|entries| entries.value);
            known.path = operand.path.append(Path::ELEMENT);
        }
        known.measure(self.schema);
        self.charge(1);
        Ok(known)
    }

    fn choice(&mut self, at: usize, [condition, then, otherwise]: &mut [Node; 3]) -> Checked {
        self.condition(condition)?;
        let (mut then, then_cost) = self.apart(|checker| checker.measured(then))?;
        let (mut otherwise, otherwise_cost) = self.apart(|checker| checker.node(otherwise))?;
        self.charge(then_cost.max(otherwise_cost));
        let Some(of) = then.of.join(&otherwise.of) else {
            return call::no_overload(at, "_?_:_", &[Known::of(Type::BOOL), then, otherwise]);
        };
        let size = then.measure(self.schema).union(otherwise.measure(self.schema));
        Ok(Known { entries: then.union_of_entries(&otherwise), ..Known::sized(of, size) })
    }

    fn list(&mut self, items: &mut [(Node, Access)]) -> Checked {
        self.charge(LIST_COST);
        let mut all = Elements::default();
        items.iter_mut().try_for_each(|(item, access)| self.element(&mut all, item, *access))?;
        let (of, size) = all.finish();
        let known = Known::sized(Type::generic("list", vec![of]), Size::exactly(items.len()));
        Ok(Known { entries: Some(Entries::of_list(size)), ..known })
    }

    fn map(&mut self, entries: &mut [([Node; 2], Access)]) -> Checked {
        self.charge(MAP_COST);
        let mut keys = Elements::default();
        let mut values = Elements::default();
        for ([key, value], access) in entries.iter_mut() {
            self.element(&mut keys, key, Access::Plain)?;
            self.element(&mut values, value, *access)?;
        }
        let (key_type, key) = keys.finish();
        let (value_type, value) = values.finish();
        let known = Known::sized(Type::generic("map", vec![key_type, value_type]), Size::exactly(entries.len()));
        Ok(Known { entries: Some(Entries { is_list: false, key, value }), ..known })
    }

    fn element(&mut self, all: &mut Elements, node: &mut Node, access: Access) -> Checked<()> {
        let mut element = self.node(node)?;
        let size = element.measure(self.schema);
        let of = match element.of {
            of if access == Access::Plain || (self.mixed_literals && of.is("dyn")) => of,
            of => of.held().cloned().map_or_else(|| mismatch(node.at, "optional", &of), Ok)?,
        };
        all.0 = Some(match all.0.take() {
            None => (of, size),
            Some((before, sizes)) if self.mixed_literals || before.is_same_as(&of) => {
                (before.join(&of).unwrap_or(Type::Dyn), sizes.union(size))
            }
            Some((before, _)) => return mismatch(node.at, &before.to_string(), &of),
        });
        Ok(())
    }
}

fn accessed(value: Type, access: Access, through_optional: bool) -> Type {
    match access {
        Access::Test => Type::BOOL,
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
    Known::sized(Type::Simple(name), Size::exactly(size))
}
