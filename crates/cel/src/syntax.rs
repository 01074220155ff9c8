//! The tree of an expression.

mod macros;
mod parser;
mod token;

pub(crate) use parser::parse;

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
    /// Those with this name, call style and number of arguments.
    pub overloads: Vec<&'static Overload>,
    /// The receiver, if there is one, comes first.
    pub arguments: Vec<Node>,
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
        if height > MAX_DEPTH { too_deep(at) } else { Ok(Self { at, height, expr }) }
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
