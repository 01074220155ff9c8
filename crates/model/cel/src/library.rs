//! The declarations of all functions and operators. The checker, the cost estimate and the interpreter read the same
//! table.

mod authorizer;
mod conversions;
mod cost_model;
mod interpolation;
mod kubernetes;
mod list_extension;
mod lists;
mod network;
mod operators;
mod strings;
mod time;

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

pub use authorizer::{AccessCheck, Decision};
pub(crate) use authorizer::{Authorize, REQUEST_RESOURCE, authorizer};
pub(crate) use cost_model::{CostModel, LIST_COST, MAP_COST, STRUCT_COST};
pub(crate) use interpolation::check_format;
pub(crate) use list_extension::is_list_extension;

use crate::budget::{EvalResult, fail};

use crate::types::Type;
use crate::value::{List, Value};
use crate::{Budget, Pattern};

type Implementation = for<'c, 'a> fn(&mut Arguments<'c, 'a>) -> EvalResult<Value<'a>>;

/// Declares a function. The parts are its name, with a leading dot for a method; its signatures, written as `receiver
/// argument -> result` and separated by `|`; its cost model; and its implementation.
type FunctionDecl = (&'static str, &'static str, CostModel, Implementation);

pub(crate) const ESCAPE_KEY: &str = "jsonpatch.escapeKey";

const JSON_PATCH_FUNCTIONS: &[FunctionDecl] = &[(ESCAPE_KEY, "string -> string", CostModel::Transform, |call| {
    Ok(call.text(0).replace('~', "~0").replace('/', "~1").into())
})];

/// One signature of a function.
pub(crate) struct Overload {
    pub method: bool,
    pub parameters: Vec<Type>,
    pub result: Type,
    pub cost_model: CostModel,
    pub run: Implementation,
}

/// Returns all overloads of the function or method `name`.
pub(crate) fn overloads_of(name: &str) -> &'static [Overload] {
    static ALL: LazyLock<HashMap<&str, Vec<Overload>>> = LazyLock::new(|| {
        let tables = [
            operators::FUNCTIONS,
            conversions::FUNCTIONS,
            strings::FUNCTIONS,
            lists::FUNCTIONS,
            list_extension::FUNCTIONS,
            JSON_PATCH_FUNCTIONS,
            time::FUNCTIONS,
            network::FUNCTIONS,
            kubernetes::FUNCTIONS,
            authorizer::FUNCTIONS,
        ];
        let mut all = HashMap::<_, Vec<_>>::new();
        for &(name, signatures, cost_model, run) in tables.into_iter().flatten() {
            for (parameters, result) in signatures.split('|').filter_map(|signature| signature.split_once("->")) {
                let parameters = parameters.split_whitespace().map(Type::parse).collect();
                let method = name.starts_with('.');
                let result = Type::parse(result.trim());
                all.entry(name.trim_start_matches('.')).or_default().push(Overload {
                    method,
                    parameters,
                    result,
                    cost_model,
                    run,
                });
            }
        }
        all
    });
    ALL.get(name).map_or(&[], Vec::as_slice)
}

impl Overload {
    pub(crate) fn accepts(&self, values: &[Value]) -> bool {
        self.parameters.iter().zip(values).all(|(wanted, value)| match wanted {
            Type::Simple(kind) | Type::Generic(kind, _) => *kind == value.kind(),
            _ => true,
        })
    }
}

/// The arguments and context of one call. The values have the types of one of the function's signatures.
pub(crate) struct Arguments<'c, 'a> {
    pub values: &'c [Value<'a>],
    pub budget: &'c mut Budget,
    /// The overloads that have this name, call style and number of arguments.
    pub overloads: &'c [&'static Overload],
    /// The overload, if the checker found that only one matches.
    pub resolved: Option<&'static Overload>,
    /// The compiled regular expression, if the call has a literal one.
    pub pattern: Option<&'c Arc<Pattern>>,
    pub authorize: Option<Authorize<'c>>,
}

impl<'c, 'a> Arguments<'c, 'a> {
    fn at(&self, index: usize) -> &'c Value<'a> {
        self.values.get(index).unwrap_or(&Value::Null)
    }

    fn text(&self, index: usize) -> &'c str {
        if let Value::String(text) = self.at(index) { text } else { "" }
    }

    /// Returns the first argument and counts the work of parsing it, for functions that cost only one unit in
    /// Kubernetes.
    fn text_to_parse(&mut self) -> EvalResult<&'c str> {
        self.budget.parse(self.text(0).len()).map(|()| self.text(0))
    }

    fn int(&self, index: usize) -> Option<i64> {
        if let Value::Int(int) = self.at(index) { Some(*int) } else { None }
    }

    /// Returns a list argument. An optional counts as a list of at most one item.
    fn list(&self, index: usize) -> EvalResult<&'c List<'a>> {
        if let Value::List(list) | Value::Optional(list) = self.at(index) { Ok(list) } else { no_overload() }
    }

    fn items(&mut self, index: usize) -> EvalResult<Vec<Value<'a>>> {
        self.list(index)?.items(self.budget)
    }

    fn order(&mut self) -> EvalResult<std::cmp::Ordering> {
        self.at(0).order(self.at(1), self.budget)
    }
}

fn no_overload<T>() -> EvalResult<T> {
    fail("no such overload")
}

/// Returns the value, or fails with `problem` if there is none.
fn or_fail<T>(value: Option<T>, problem: &str) -> EvalResult<T> {
    value.map_or_else(|| fail(problem), Ok)
}
