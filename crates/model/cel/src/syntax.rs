//! The abstract syntax tree of an expression.

mod macros;
mod parser;
mod token;

pub(crate) use parser::parse;

use std::sync::Arc;

use crate::Pattern;
use crate::library::Overload;

/// A parse or type error, with its byte offset in the source.
pub(crate) struct Issue {
    pub at: usize,
    pub problem: String,
}

pub(crate) fn issue<T>(at: usize, problem: impl Into<String>) -> Result<T, Issue> {
    Err(Issue { at, problem: problem.into() })
}

pub(crate) struct Node {
    pub at: usize,
    height: usize,
    pub expr: Expr,
    /// The name of the node's type, which the checker fills in.
    pub kind: &'static str,
    /// Whether Kubernetes evaluates the node at compile time, so that it has no cost at run time. The checker fills
    /// this in.
    pub is_constant: bool,
}

pub(crate) enum Expr {
    Literal(Literal),
    Name(String),
    Select(Box<Node>, String, Access),
    Index(Box<[Node; 2]>, Access),
    Call(Call),
    /// The operator `||` if `short_circuit` is true, and `&&` if it is false.
    Logic {
        short_circuit: bool,
        terms: Vec<Node>,
    },
    Conditional(Box<[Node; 3]>),
    List(Vec<(Node, Access)>),
    Map(Vec<([Node; 2], Access)>),
    /// A value of a named type, such as `Object.spec{replicas: 1}`.
    Struct(String, Vec<(String, Node, Access)>),
    Comprehension(Box<Comprehension>),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Literal {
    Null,
    Bool(bool),
    Int(i64),
    Uint(u64),
    Double(f64),
    String(String),
    Bytes(Vec<u8>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Plain,
    /// The access is written with `?`.
    Optional,
    /// The access is the argument of `has()`.
    Test,
}

pub(crate) struct Call {
    pub name: String,
    pub is_method: bool,
    /// The overloads that have this name, call style and number of arguments.
    pub overloads: Vec<&'static Overload>,
    /// The arguments, starting with the receiver if there is one.
    pub arguments: Vec<Node>,
    /// The overload, if the checker found that only one matches.
    pub resolved: Option<&'static Overload>,
    /// The compiled regular expression, if the call has a literal one.
    pub pattern: Option<Arc<Pattern>>,
    /// Whether the call itself has no cost at run time, so that only its arguments count.
    pub is_free: bool,
}

/// A macro that evaluates `body` with `variables` bound to each element of `range`.
pub(crate) struct Comprehension {
    pub macro_kind: Macro,
    pub range: Node,
    pub variables: Vec<String>,
    pub filter: Option<Node>,
    pub body: Node,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Macro {
    All,
    Exists,
    ExistsOne,
    Filter,
    ToList,
    ToMap,
    ToEntries,
    OptMap,
    OptFlatMap,
    /// `cel.bind`, whose one variable is the range itself.
    Bind,
}

impl Macro {
    pub(crate) fn is_over_optional(self) -> bool {
        matches!(self, Self::OptMap | Self::OptFlatMap)
    }
}

/// The variable to which the expansion of `sortBy` binds its receiver. No expression can name it.
pub(crate) const SORT_BY_INPUT: &str = "@input";

const MAX_DEPTH: usize = 250;

impl Node {
    fn new(at: usize, expr: Expr) -> Result<Self, Issue> {
        let children: Vec<&Node> = match &expr {
            Expr::Literal(_) | Expr::Name(_) => Vec::new(),
            Expr::Select(operand, ..) => vec![operand],
            Expr::Index(pair, _) => pair.iter().collect(),
            Expr::Call(Call { arguments: nodes, .. }) | Expr::Logic { terms: nodes, .. } => nodes.iter().collect(),
            Expr::Conditional(parts) => parts.iter().collect(),
            Expr::List(items) => items.iter().map(|(item, _)| item).collect(),
            Expr::Map(entries) => entries.iter().flat_map(|(pair, _)| pair).collect(),
            Expr::Struct(_, fields) => fields.iter().map(|(_, value, _)| value).collect(),
            Expr::Comprehension(comprehension) => {
                [&comprehension.range, &comprehension.body].into_iter().chain(&comprehension.filter).collect()
            }
        };
        let height = children.iter().map(|child| child.height + 1).max().unwrap_or(0);
        if height > MAX_DEPTH { too_deep(at) } else { Ok(Self { at, height, expr, kind: "dyn", is_constant: false }) }
    }

    pub(crate) fn text(&self) -> Option<&str> {
        match &self.expr {
            Expr::Literal(Literal::String(text)) => Some(text),
            _ => None,
        }
    }
}

fn too_deep<T>(at: usize) -> Result<T, Issue> {
    issue(at, format!("the expression nests more than {MAX_DEPTH} deep"))
}
