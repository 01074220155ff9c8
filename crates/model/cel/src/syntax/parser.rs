//! A recursive descent parser for CEL.

use super::token::{Token, tokens};
use super::{Access, Expr, Issue, Literal, MAX_DEPTH, Node, issue, macros, too_deep};
use crate::identifier::RESERVED;

const MAX_CHARACTERS: usize = 100_000;

/// The binary operators, from the lowest precedence to the highest.
const BINARY: [&[&str]; 3] = [&["==", "!=", "<", "<=", ">", ">=", "in"], &["+", "-"], &["*", "/", "%"]];

pub(crate) fn parse(source: &str) -> Parsed {
    if source.chars().nth(MAX_CHARACTERS).is_some() {
        return issue(0, format!("the expression is longer than {MAX_CHARACTERS} characters"));
    }
    let mut ahead = tokens(source)?;
    ahead.reverse();
    let mut parser = Parser { ahead, end: source.len(), depth: 0 };
    let root = parser.expression()?;
    if parser.ahead.is_empty() { Ok(root) } else { parser.unexpected("an operator") }
}

type Parsed<T = Node> = Result<T, Issue>;

struct Parser<'a> {
    /// The remaining tokens in reverse order, so that the next one is last.
    ahead: Vec<(usize, Token<'a>)>,
    end: usize,
    depth: usize,
}

impl<'a> Parser<'a> {
    fn at(&self) -> usize {
        self.ahead.last().map_or(self.end, |(at, _)| *at)
    }

    fn peek(&self) -> &Token<'a> {
        self.ahead.last().map_or(&Token::End, |(_, token)| token)
    }

    fn accept(&mut self, sign: &'static str) -> bool {
        self.ahead.pop_if(|(_, token)| *token == Token::Symbol(sign)).is_some()
    }

    fn expect(&mut self, sign: &'static str) -> Parsed<()> {
        if self.accept(sign) { Ok(()) } else { self.unexpected(&format!("'{sign}'")) }
    }

    fn unexpected<T>(&self, expected: &str) -> Parsed<T> {
        let found = match self.peek() {
            Token::Identifier(text) | Token::Symbol(text) => format!("'{text}'"),
            Token::Integer(_) | Token::Literal(_) => "a literal".to_owned(),
            Token::End => "the end".to_owned(),
        };
        issue(self.at(), format!("Syntax error: expected {expected}, found {found}"))
    }

    fn access(&mut self) -> Access {
        if self.accept("?") { Access::Optional } else { Access::Plain }
    }

    fn expression(&mut self) -> Parsed {
        if self.depth == MAX_DEPTH {
            return too_deep(self.at());
        }
        self.depth += 1;
        let parsed = crate::with_stack_growth(|| self.conditional());
        self.depth -= 1;
        parsed
    }

    fn conditional(&mut self) -> Parsed {
        let condition = self.logic(true)?;
        let at = self.at();
        if !self.accept("?") {
            return Ok(condition);
        }
        let then = self.logic(true)?;
        self.expect(":")?;
        Node::new(at, Expr::Conditional(Box::new([condition, then, self.expression()?])))
    }

    fn logic(&mut self, short_circuit: bool) -> Parsed {
        let at = self.at();
        let mut terms = Vec::new();
        loop {
            let term = if short_circuit { self.logic(false) } else { self.binary(0) }?;
            let more = self.accept(if short_circuit { "||" } else { "&&" });
            if !more && terms.is_empty() {
                return Ok(term);
            }
            terms.push(term);
            if !more {
                return Node::new(at, Expr::Logic { short_circuit, terms });
            }
        }
    }

    fn binary(&mut self, level: usize) -> Parsed {
        let Some(signs) = BINARY.get(level) else { return self.unary() };
        let mut left = self.binary(level + 1)?;
        loop {
            let at = self.at();
            let Some(sign) = signs.iter().find(|sign| self.accept(sign)) else { return Ok(left) };
            let name = if *sign == "in" { "@in".to_owned() } else { format!("_{sign}_") };
            left = macros::function(at, name, false, vec![left, self.binary(level + 1)?])?;
        }
    }

    fn unary(&mut self) -> Parsed {
        let at = self.at();
        let sign = if *self.peek() == Token::Symbol("!") { "!" } else { "-" };
        let mut applies = false;
        while self.accept(sign) {
            applies = !applies;
        }
        let signed =
            applies && sign == "-" && matches!(self.peek(), Token::Integer(_) | Token::Literal(Literal::Double(_)));
        let operand = self.primary(signed)?;
        let operand = self.suffixes(operand)?;
        if applies && !signed { macros::function(at, format!("{sign}_"), false, vec![operand]) } else { Ok(operand) }
    }

    fn suffixes(&mut self, mut operand: Node) -> Parsed {
        loop {
            let at = self.at();
            operand = if self.accept(".") {
                let access = self.access();
                let name = self.word()?;
                if access == Access::Plain && self.accept("(") {
                    macros::method(at, operand, name, self.sequence(")", Self::expression)?)?
                } else {
                    macros::select(at, operand, name, access)?
                }
            } else if self.accept("[") {
                let access = self.access();
                let key = self.expression()?;
                self.expect("]")?;
                Node::new(at, Expr::Index(Box::new([operand, key]), access))?
            } else {
                return Ok(operand);
            };
        }
    }

    fn word(&mut self) -> Parsed<&'a str> {
        let Token::Identifier(word) = *self.peek() else { return self.unexpected("a name") };
        self.ahead.pop();
        Ok(word)
    }

    fn sequence<T>(&mut self, close: &'static str, item: fn(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = Vec::new();
        while !self.accept(close) {
            items.push(item(self)?);
            if !self.accept(",") {
                self.expect(close)?;
                break;
            } else if close == ")" && *self.peek() == Token::Symbol(")") {
                return self.unexpected("an argument");
            }
        }
        Ok(items)
    }

    fn primary(&mut self, negative: bool) -> Parsed {
        let at = self.at();
        let expr = if self.accept("(") {
            let inner = self.expression()?;
            return self.expect(")").map(|()| inner);
        } else if self.accept("[") {
            Expr::List(self.sequence("]", |parser| {
                let access = parser.access();
                Ok((parser.expression()?, access))
            })?)
        } else if self.accept("{") {
            Expr::Map(self.sequence("}", |parser| {
                let access = parser.access();
                let key = parser.expression()?;
                parser.expect(":")?;
                Ok(([key, parser.expression()?], access))
            })?)
        } else if self.accept(".") || matches!(self.peek(), Token::Identifier(_)) {
            if let Some(name) = self.struct_name() {
                return self.struct_fields(at, name);
            }
            let name = self.word()?.to_owned();
            if RESERVED.contains(&&*name) {
                return issue(at, format!("reserved identifier: {name}"));
            } else if self.accept("(") {
                return macros::global(at, name, self.sequence(")", Self::expression)?);
            }
            Expr::Name(name)
        } else {
            Expr::Literal(self.literal(negative)?)
        };
        Node::new(at, expr)
    }

    /// Consumes a dotted name and the `{` after it, if those come next.
    fn struct_name(&mut self) -> Option<String> {
        let mut words = Vec::new();
        for pair in self.ahead.rchunks_exact(2) {
            let [(_, Token::Symbol(sign @ ("." | "{"))), (_, Token::Identifier(word))] = pair else { return None };
            words.push(*word);
            if *sign == "{" {
                self.ahead.truncate(self.ahead.len() - 2 * words.len());
                return Some(words.join("."));
            }
        }
        None
    }

    fn struct_fields(&mut self, at: usize, name: String) -> Parsed {
        let fields = if self.accept(",") {
            self.expect("}").map(|()| Vec::new())?
        } else {
            self.sequence("}", |parser| {
                let access = parser.access();
                let field = parser.word()?.to_owned();
                parser.expect(":")?;
                Ok((field, parser.expression()?, access))
            })?
        };
        Node::new(at, Expr::Struct(name, fields))
    }

    fn literal(&mut self, negative: bool) -> Parsed<Literal> {
        let literal = match self.peek() {
            Token::Literal(Literal::Double(double)) if negative => Literal::Double(-double),
            Token::Literal(literal) => literal.clone(),
            Token::Integer(whole) => match i64::try_from(i128::from(*whole) * if negative { -1 } else { 1 }) {
                Ok(int) => Literal::Int(int),
                Err(_) => return issue(self.at(), "invalid int literal"),
            },
            _ => return self.unexpected("a value"),
        };
        self.ahead.pop();
        Ok(literal)
    }
}
