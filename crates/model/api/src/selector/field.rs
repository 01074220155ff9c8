//! Field selectors, such as `spec.nodeName=node01,status.phase!=Failed`.

use std::str::FromStr;

use super::{Error, check_length};

/// One comparison in a field selector.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FieldTerm {
    pub field: String,
    pub value: String,
    /// Whether the operator is `=` or `==`, as opposed to `!=`.
    pub equal: bool,
}

/// A field selector. It matches an object if all of its terms do.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FieldSelector(pub Vec<FieldTerm>);

impl FieldSelector {
    /// Returns whether all terms match. `value_of` must return a field's value, or the empty string if it is not set.
    pub fn matches<'a>(&self, value_of: impl Fn(&str) -> &'a str) -> bool {
        self.0.iter().all(|term| (value_of(&term.field) == term.value) == term.equal)
    }

    /// Returns the value that `field` must have for this selector to match, if the selector requires one.
    pub fn requires_exact_match(&self, field: &str) -> Option<&str> {
        self.0.iter().find(|term| term.equal && term.field == field).map(|term| term.value.as_str())
    }
}

impl FromStr for FieldSelector {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        check_length(text)?;
        let mut escaped = false;
        let unescaped_comma = |c: char| {
            let splits = c == ',' && !escaped;
            escaped = c == '\\' && !escaped;
            splits
        };
        let terms = text.split(unescaped_comma).filter(|term| !term.is_empty());
        let unreadable = |term| Error(format!("invalid selector: '{text}'; can't understand '{term}'"));
        terms.map(|term| parse_term(term).ok_or_else(|| unreadable(term))).collect::<Result<_, _>>().map(Self)
    }
}

fn parse_term(term: &str) -> Option<FieldTerm> {
    let (left, right) = term.split_once('=')?;
    let (field, written, equal) = match left.strip_suffix('!') {
        Some(field) => (field, right, false),
        None => (left, right.strip_prefix('=').unwrap_or(right), true),
    };
    let mut value = String::new();
    let mut chars = written.chars();
    while let Some(c) = chars.next() {
        value.push(match c {
            '\\' => chars.next().filter(|next| matches!(next, '\\' | ',' | '='))?,
            '=' => return None,
            plain => plain,
        });
    }
    Some(FieldTerm { field: field.to_owned(), value, equal })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terms_are_split_at_commas_that_are_not_escaped() {
        let selector: FieldSelector = r"a==x\,y,b!=,".parse().unwrap();
        assert_eq!((selector.requires_exact_match("a"), selector.requires_exact_match("b")), (Some("x,y"), None));
        assert!(selector.matches(|_| "x,y"));
        assert!(!selector.matches(|field| if field == "a" { "x,y" } else { "" }));
    }

    #[test]
    fn malformed_terms_are_refused() {
        for text in ["a", "a=b=c", r"a=\x"] {
            assert!(text.parse::<FieldSelector>().is_err(), "{text}");
        }
    }
}
