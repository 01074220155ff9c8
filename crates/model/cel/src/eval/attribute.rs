//! Evaluates an attribute: an operand followed by a chain of fields and indexes.
//!
//! Kubernetes charges a unit for the attribute and one for each link. A conditional is an attribute too. As one of its
//! branches, or as an index, an attribute costs only its links.

use super::Evaluator;
use crate::budget::{Outcome, fail};
use crate::syntax::{Access, Expr, Node};
use crate::value::{Text, Value};

/// How far a chain has come.
pub(super) enum Resolved<'a> {
    /// Its operand, before any link.
    Operand(Value<'a>),
    Plain(Value<'a>),
    /// After a link with `?`, the rest of the chain is optional too.
    Optional(Option<Value<'a>>),
}

impl<'a> Resolved<'a> {
    pub(super) fn into_value(self) -> Outcome<Value<'a>> {
        match self {
            Self::Operand(value) | Self::Plain(value) => Ok(value),
            Self::Optional(held) => Value::optional(held),
        }
    }
}

pub(super) fn base_cost(mut node: &Node) -> u64 {
    loop {
        node = match &node.expr {
            Expr::Select(_, _, Access::Test) | Expr::Choice(_) => return 0,
            Expr::Loop(each) if each.fold.is_over_optional() => return 0,
            Expr::Select(operand, ..) => operand,
            Expr::Index(pair, _) => &pair[0],
            _ => return 1,
        };
    }
}

impl<'a> Evaluator<'a, '_> {
    pub(super) fn resolve(&mut self, node: &'a Node) -> Outcome<Resolved<'a>> {
        self.budget.step(4)?;
        crate::deeper(|| match &node.expr {
            Expr::Select(operand, field, access) => {
                let operand = match &operand.expr {
                    Expr::Name(name) if name == "variables" && self.local(name).is_none() => {
                        self.budget.spend(1)?;
                        return Ok(found(Some(self.activation.variable(field, self.budget)?), *access, false));
                    }
                    _ => self.resolve(operand)?,
                };
                self.link(operand, *access, |_| Ok(Value::String(Text::Borrowed(field))))
            }
            Expr::Index(pair, access) => {
                let operand = self.resolve(&pair[0])?;
                self.link(operand, *access, |evaluator| evaluator.resolve(&pair[1])?.into_value())
            }
            Expr::Choice(parts) => {
                let chosen = if self.node(&parts[0])?.truth()? { &parts[1] } else { &parts[2] };
                self.resolve(chosen)
            }
            Expr::Name(_) => self.value(node).map(Resolved::Operand),
            _ => self.node(node).map(Resolved::Operand),
        })
    }

    fn link(
        &mut self,
        operand: Resolved<'a>,
        access: Access,
        key: impl FnOnce(&mut Self) -> Outcome<Value<'a>>,
    ) -> Outcome<Resolved<'a>> {
        let (operand, in_optional) = match operand {
            // Kubernetes unwraps an optional operand to its raw JSON, so formats and escaped names no longer apply.
            Resolved::Operand(Value::Optional(held)) => (held.first(self.budget)?.map(Value::without_schema), true),
            Resolved::Operand(value) | Resolved::Plain(value) => (Some(value), false),
            Resolved::Optional(held) => (held, true),
        };
        let Some(operand) = operand else { return Ok(found(None, access, true)) };
        let may_be_absent = in_optional || access == Access::Optional;
        let looked_up = key(self).and_then(|key| match self.look_up(&operand, &key)? {
            None if access == Access::Plain && !in_optional => missing(&operand, &key),
            value => Ok(value),
        });
        self.budget.spend((!may_be_absent || matches!(looked_up, Ok(Some(_)))).into())?;
        Ok(found(looked_up?, access, in_optional))
    }

    fn look_up(&mut self, operand: &Value<'a>, key: &Value<'a>) -> Outcome<Option<Value<'a>>> {
        match (operand, key.whole()) {
            _ if !["bool", "double", "int", "string", "uint"].contains(&key.kind()) => {
                fail(format_args!("invalid qualifier type: {}", key.kind()))
            }
            (Value::Map(map), _) => map.get(key, self.budget),
            (Value::List(list), Some(index)) => list.get(usize::try_from(index).unwrap_or(usize::MAX), self.budget),
            (Value::List(_), None) => fail(format_args!("unsupported index type '{}' in list", key.kind())),
            _ => Ok(None),
        }
    }
}

fn found(value: Option<Value<'_>>, access: Access, in_optional: bool) -> Resolved<'_> {
    match (access, value) {
        (Access::Test, value) => Resolved::Plain(value.is_some().into()),
        (Access::Plain, Some(value)) if !in_optional => Resolved::Plain(value),
        (_, value) => Resolved::Optional(value),
    }
}

fn missing<T>(operand: &Value, key: &Value) -> Outcome<T> {
    let problem = if matches!(operand, Value::List(_)) { "index out of bounds" } else { "no such key" };
    match key {
        Value::String(name) => fail(format_args!("{problem}: {:.256}", &**name)),
        other => fail(format_args!("{problem}: {}", other.shown()?)),
    }
}
