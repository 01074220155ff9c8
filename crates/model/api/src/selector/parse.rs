//! Parses the `labelSelector` query parameter, such as `tier in (web, db),!canary`.

use std::str::FromStr;

use super::{Error, LabelSelector, Operator, Requirement, check_length};
use crate::names;

const SYMBOLS: [char; 7] = ['=', '!', '<', '>', '(', ')', ','];

/// A parser that holds the text that it has not consumed yet.
struct Parser<'a>(&'a str);

impl<'a> Parser<'a> {
    /// Consumes the characters up to the next symbol or space. The result may be empty.
    fn word(&mut self) -> &'a str {
        let rest = self.0.trim_start();
        let word;
        (word, self.0) =
            rest.split_at(rest.find(|c: char| c.is_whitespace() || SYMBOLS.contains(&c)).unwrap_or(rest.len()));
        word
    }

    fn consume(&mut self, symbol: &str) -> bool {
        self.0.trim_start().strip_prefix(symbol).map(|rest| self.0 = rest).is_some()
    }

    fn at_end_of_term(&self) -> bool {
        matches!(self.0.trim_start().chars().next(), None | Some(','))
    }

    fn expected(&self, what: &str) -> Error {
        Error(format!("unable to parse requirement: found '{}', expected: {what}", self.0.trim()))
    }

    fn set(&mut self) -> Result<Vec<&'a str>, Error> {
        if !self.consume("(") {
            return Err(self.expected("'('"));
        }
        let mut values = vec![self.word()];
        while self.consume(",") {
            values.push(self.word());
        }
        if self.consume(")") { Ok(values) } else { Err(self.expected("',' or ')'")) }
    }

    fn condition(&mut self) -> Result<(Operator, Vec<&'a str>), Error> {
        use Operator::{Exists, Gt, In, Lt, NotIn};
        if self.at_end_of_term() {
            return Ok((Exists, Vec::new()));
        }
        for (symbol, operator) in [("==", In), ("=", In), ("!=", NotIn), (">", Gt), ("<", Lt)] {
            if self.consume(symbol) {
                return Ok((operator, vec![self.word()]));
            }
        }
        let before = Parser(self.0);
        match self.word() {
            "in" => Ok((In, self.set()?)),
            "notin" => Ok((NotIn, self.set()?)),
            _ => Err(before.expected("in, notin, =, ==, !=, > or <")),
        }
    }

    fn requirement(&mut self) -> Result<Requirement, Error> {
        let negated = self.consume("!");
        let key = self.word();
        if key.is_empty() {
            return Err(self.expected("a label key"));
        }
        let (operator, values) = if negated { (Operator::DoesNotExist, Vec::new()) } else { self.condition()? };
        check_syntax(key, names::qualified_name)?;
        for value in &values {
            check_syntax(value, names::label_value)?;
            if matches!(operator, Operator::Gt | Operator::Lt) && value.parse::<i64>().is_err() {
                return Err(Error(format!("unable to parse requirement: {value:?} must be an integer after > or <")));
            }
        }
        Ok(Requirement { key: key.to_owned(), operator, values: values.into_iter().map(str::to_owned).collect() })
    }
}

fn check_syntax(text: &str, check: names::Check) -> Result<(), Error> {
    check(text).first().map_or(Ok(()), |error| Err(Error(format!("unable to parse requirement: {text:?}: {error}"))))
}

impl FromStr for LabelSelector {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        check_length(text)?;
        let mut parser = Parser(text);
        let mut selector = Self::default();
        while !parser.0.trim().is_empty() {
            if !selector.is_empty() && !parser.consume(",") {
                return Err(parser.expected("',' or the end"));
            }
            selector.match_expressions.push(parser.requirement()?);
        }
        Ok(selector)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Labels;

    #[test]
    fn every_operator_selects_as_written() {
        let labels = Labels::from([("tier".into(), "web".into()), ("n".into(), "5".into())]);
        for (text, matches) in [
            ("", true),
            ("tier == web, n", true),
            ("tier!=web", false),
            ("other!=web", true),
            ("tier in (db, web)", true),
            ("tier notin (web,)", false),
            ("!tier", false),
            ("n>4,n<6", true),
            ("tier>1", false),
            ("tier=", false),
        ] {
            let selector: LabelSelector = text.parse().unwrap();
            assert_eq!(selector.matches(&labels), matches, "{text}");
            assert_eq!(selector.to_string().parse::<LabelSelector>().unwrap().matches(&labels), matches, "{text}");
        }
    }

    #[test]
    fn malformed_selectors_are_refused() {
        for text in
            ["a b", "a in b", "a in (b", "a,", ",a", "!a=b", "a=b=c", "a>b", "-a", "a=b c", &"a,".repeat(40_000)]
        {
            assert!(text.parse::<LabelSelector>().is_err(), "{text}");
        }
    }
}
