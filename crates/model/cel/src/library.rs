//! Every function and operator: one row each, which the checker, the cost estimate and the evaluator all read.

mod authorizer;
mod conversions;
mod interpolation;
mod kubernetes;
mod lists;
mod network;
mod operators;
mod price;
mod strings;
mod time;

use std::collections::BTreeMap;
use std::sync::LazyLock;

pub use authorizer::{AccessCheck, Decision};
pub(crate) use authorizer::{Authorize, REQUEST_RESOURCE, authorizer};
pub(crate) use interpolation::check_format;
pub(crate) use price::{LIST_COST, MAP_COST, Price};

use crate::Budget;
use crate::budget::{Outcome, fail};
use crate::syntax::Call;
use crate::types::Type;
use crate::value::{List, Value};

type Run = for<'c, 'a> fn(&mut Arguments<'c, 'a>) -> Outcome<Value<'a>>;

/// The name, with a dot before it for a method; the signatures, as `receiver argument -> result`, parted by `|`;
/// the price; and the function.
type Row = (&'static str, &'static str, Price, Run);

pub(crate) struct Overload {
    pub method: bool,
    pub parameters: Vec<Type>,
    pub result: Type,
    pub price: Price,
    pub run: Run,
}

pub(crate) fn named(name: &str) -> &'static [Overload] {
    static ALL: LazyLock<BTreeMap<&str, Vec<Overload>>> = LazyLock::new(|| {
        let tables = [
            operators::ROWS,
            conversions::ROWS,
            strings::ROWS,
            lists::ROWS,
            time::ROWS,
            network::ROWS,
            kubernetes::ROWS,
            authorizer::ROWS,
        ];
        let mut all = BTreeMap::<_, Vec<_>>::new();
        for &(name, signatures, price, run) in tables.into_iter().flatten() {
            for (parameters, result) in signatures.split('|').filter_map(|signature| signature.split_once("->")) {
                let parameters = parameters.split_whitespace().map(Type::parse).collect();
                let (method, result) = (name.starts_with('.'), Type::parse(result.trim()));
                all.entry(name.trim_start_matches('.')).or_default().push(Overload {
                    method,
                    parameters,
                    result,
                    price,
                    run,
                });
            }
        }
        all
    });
    ALL.get(name).map_or(&[], Vec::as_slice)
}

impl Overload {
    pub(crate) fn takes(&self, values: &[Value]) -> bool {
        self.parameters.iter().zip(values).all(|(wanted, value)| match wanted {
            Type::Simple(kind) | Type::Generic(kind, _) => *kind == value.kind(),
            _ => true,
        })
    }
}

/// One call. Its values have the types of one of the function's signatures.
pub(crate) struct Arguments<'c, 'a> {
    pub values: &'c [Value<'a>],
    pub budget: &'c mut Budget,
    pub call: &'c Call,
    pub authorize: Option<Authorize<'c>>,
}

impl<'c, 'a> Arguments<'c, 'a> {
    fn at(&self, index: usize) -> &'c Value<'a> {
        self.values.get(index).unwrap_or(&Value::Null)
    }

    fn text(&self, index: usize) -> &'c str {
        if let Value::String(text) = self.at(index) { text } else { "" }
    }

    /// The first argument's text, for a function that Kubernetes prices at one unit although it parses all of it.
    fn text_to_parse(&mut self) -> Outcome<&'c str> {
        self.budget.parse(self.text(0).len()).map(|()| self.text(0))
    }

    fn int(&self, index: usize) -> Option<i64> {
        if let Value::Int(int) = self.at(index) { Some(*int) } else { None }
    }

    /// A list, or an optional as a list of at most one.
    fn list(&self, index: usize) -> Outcome<&'c List<'a>> {
        if let Value::List(list) | Value::Optional(list) = self.at(index) { Ok(list) } else { no_overload() }
    }

    fn items(&mut self, index: usize) -> Outcome<Vec<Value<'a>>> {
        self.list(index)?.items(self.budget)
    }

    fn order(&mut self) -> Outcome<std::cmp::Ordering> {
        self.at(0).order(self.at(1), self.budget)
    }
}

fn no_overload<T>() -> Outcome<T> {
    fail("no such overload")
}

/// The value, or a failure that says why there is none.
fn or_fail<T>(value: Option<T>, problem: &str) -> Outcome<T> {
    value.map_or_else(|| fail(problem), Ok)
}
