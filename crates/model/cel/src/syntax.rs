//! The tree of an expression.

mod macros;
mod parser;
mod token;

pub(crate) use parser::parse;

use std::sync::Arc;

use crate::Pattern;
use crate::library::Overload;

/// What is wrong with an expression, and at which byte.
pub(crate) struct Fault {
    pub at: usize,
    pub problem: String,
}

pub(crate) fn fault<T>(at: usize, problem: impl Into<String>) -> Result<T, Fault> {
    Err(Fault { at, problem: problem.into() })
}

pub(crate) struct Node {
    pub at: usize,
    height: usize,
    pub expr: Expr,
    /// The name of its type, once it has been checked.
    pub kind: &'static str,
    /// The checker found that Kubernetes computes it when it compiles, so that it has no actual cost.
    pub is_constant: bool,
}

pub(crate) enum Expr {
    Literal(Literal),
    Name(String),
    Select(Box<Node>, String, Access),
    Index(Box<[Node; 2]>, Access),
    Call(Call),
    /// `||` when the deciding value is true, `&&` when it is false.
    Logic {
        deciding: bool,
        terms: Vec<Node>,
    },
    Choice(Box<[Node; 3]>),
    List(Vec<(Node, Access)>),
    Map(Vec<([Node; 2], Access)>),
    Loop(Box<Loop>),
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
    /// Written with `?`.
    Optional,
    /// Inside `has()`.
    Test,
}

pub(crate) struct Call {
    pub name: String,
    pub is_method: bool,
    /// Those with this name, call style and number of arguments.
    pub overloads: Vec<&'static Overload>,
    /// The receiver, if there is one, comes first.
    pub arguments: Vec<Node>,
    /// The overload, if the checker found that only one fits.
    pub resolved: Option<&'static Overload>,
    /// Its regular expression, if that is a literal.
    pub pattern: Option<Arc<Pattern>>,
    /// Only its arguments have an actual cost.
    pub is_free: bool,
}

/// A macro that binds variables to each element of `range`.
pub(crate) struct Loop {
    pub fold: Fold,
    pub range: Node,
    pub variables: Vec<String>,
    pub filter: Option<Node>,
    pub body: Node,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fold {
    All,
    Exists,
    ExistsOne,
    Filter,
    ToList,
    ToMap,
    ToEntries,
    OptMap,
    OptFlatMap,
}

impl Fold {
    pub(crate) fn is_over_optional(self) -> bool {
        matches!(self, Self::OptMap | Self::OptFlatMap)
    }
}

const MAX_DEPTH: usize = 250;

impl Node {
    fn new(at: usize, expr: Expr) -> Result<Self, Fault> {
        let children: Vec<&Node> = match &expr {
            Expr::Literal(_) | Expr::Name(_) => Vec::new(),
            Expr::Select(operand, ..) => vec![operand],
            Expr::Index(pair, _) => pair.iter().collect(),
            Expr::Call(Call { arguments: nodes, .. }) | Expr::Logic { terms: nodes, .. } => nodes.iter().collect(),
            Expr::Choice(parts) => parts.iter().collect(),
            Expr::List(items) => items.iter().map(|(item, _)| item).collect(),
            Expr::Map(entries) => entries.iter().flat_map(|(pair, _)| pair).collect(),
            Expr::Loop(each) => [&each.range, &each.body].into_iter().chain(&each.filter).collect(),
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

fn too_deep<T>(at: usize) -> Result<T, Fault> {
    fault(at, format!("the expression nests more than {MAX_DEPTH} deep"))
}

/// Words that cannot name a variable.
pub(crate) const RESERVED: [&str; 21] = [
    "true",
    "false",
    "null",
    "in",
    "as",
    "break",
    "const",
    "continue",
    "else",
    "for",
    "function",
    "if",
    "import",
    "let",
    "loop",
    "package",
    "namespace",
    "return",
    "var",
    "void",
    "while",
];
