//! Splits an expression into tokens.

use super::{Issue, Literal, issue};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Token<'a> {
    Identifier(&'a str),
    Symbol(&'static str),
    /// An integer without its sign. The parser checks the range, because that depends on the sign.
    Integer(u64),
    Literal(Literal),
    End,
}

const SYMBOLS: [&str; 24] = [
    "&&", "||", "==", "!=", "<=", ">=", "<", ">", "!", "+", "-", "*", "/", "%", "?", ":", ".", ",", "(", ")", "[", "]",
    "{", "}",
];

/// Returns the tokens, each with its byte offset.
pub(super) fn tokens(source: &str) -> Result<Vec<(usize, Token<'_>)>, Issue> {
    let mut found = Vec::new();
    let mut rest = source;
    loop {
        rest = rest.trim_start_matches([' ', '\t', '\r', '\n', '\x0c']);
        let at = source.len() - rest.len();
        if rest.is_empty() {
            return Ok(found);
        } else if rest.starts_with("//") {
            rest = rest.split_once('\n').map_or("", |(_, after)| after);
        } else {
            found.push((at, token(&mut rest).or_else(|problem| issue(at, format!("Syntax error: {problem}")))?));
        }
    }
}

fn take<'a>(rest: &mut &'a str, fits: impl Fn(char) -> bool) -> &'a str {
    let (taken, after) = rest.split_at(rest.find(|c| !fits(c)).unwrap_or(rest.len()));
    *rest = after;
    taken
}

fn skip(rest: &mut &str, prefix: &str) -> bool {
    rest.strip_prefix(prefix).map(|after| *rest = after).is_some()
}

fn begins_with_digit(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_digit())
}

fn token<'a>(rest: &mut &'a str) -> Result<Token<'a>, String> {
    if begins_with_digit(rest.strip_prefix('.').unwrap_or(rest)) {
        return number(rest).ok_or_else(|| "invalid number".to_owned());
    }
    let word = take(rest, |c| c.is_ascii_alphanumeric() || c == '_');
    if rest.starts_with(['"', '\'']) {
        let prefix = word.to_ascii_lowercase();
        if ["", "r", "b", "br"].contains(&&*prefix) {
            return quoted(rest, prefix.contains('r'), prefix.contains('b')).map(Token::Literal);
        }
    }
    Ok(match word {
        "" => match SYMBOLS.into_iter().find(|sign| skip(rest, sign)) {
            Some(sign) => Token::Symbol(sign),
            None => return Err(format!("unexpected {:?}", rest.chars().next().unwrap_or_default())),
        },
        "true" | "false" => Token::Literal(Literal::Bool(word == "true")),
        "null" => Token::Literal(Literal::Null),
        "in" => Token::Symbol("in"),
        _ => Token::Identifier(word),
    })
}

fn number<'a>(rest: &mut &'a str) -> Option<Token<'a>> {
    let start = *rest;
    let radix = if skip(rest, "0x") { 16 } else { 10 };
    let digits = take(rest, |c| c.is_digit(radix));
    let after_digits = rest.len();
    for mark in [&["."][..], &["e", "E", "e+", "E+", "e-", "E-"]] {
        if let Some(after) =
            mark.iter().filter_map(|mark| rest.strip_prefix(mark)).find(|after| begins_with_digit(after))
        {
            *rest = after.trim_start_matches(|c: char| c.is_ascii_digit());
        }
    }
    if rest.len() < after_digits {
        let double: f64 = start[..start.len() - rest.len()].parse().ok()?;
        return double.is_finite().then_some(Token::Literal(Literal::Double(double)));
    }
    let whole = u64::from_str_radix(digits, radix).ok()?;
    Some(if skip(rest, "u") || skip(rest, "U") { Token::Literal(Literal::Uint(whole)) } else { Token::Integer(whole) })
}

fn quoted(rest: &mut &str, raw: bool, binary: bool) -> Result<Literal, String> {
    let quote = ["'''", "\"\"\"", "'", "\""].into_iter().find(|quote| skip(rest, quote)).unwrap_or_default();
    let mut bytes = Vec::new();
    while !skip(rest, quote) {
        let next = rest.chars().next().filter(|c| quote.len() == 3 || !matches!(c, '\n' | '\r'));
        let mut next = next.ok_or("a string is not closed")?;
        *rest = &rest[next.len_utf8()..];
        if next == '\r' {
            skip(rest, "\n");
            next = '\n';
        } else if next == '\\' && !raw {
            next = escaped(rest, binary).ok_or("invalid escape in a string")?;
            if binary {
                bytes.extend(u8::try_from(next));
                continue;
            }
        }
        bytes.extend(next.encode_utf8(&mut [0; 4]).bytes());
    }
    Ok(if binary { Literal::Bytes(bytes) } else { Literal::String(String::from_utf8_lossy(&bytes).into_owned()) })
}

fn escaped(rest: &mut &str, binary: bool) -> Option<char> {
    let mark = rest.chars().next()?;
    let (digits, radix) = match mark {
        'x' | 'X' => (1..3, 16),
        'u' if !binary => (1..5, 16),
        'U' if !binary => (1..9, 16),
        '0'..='3' => (0..3, 8),
        _ => {
            let index = "abfnrtv\\'\"`?".find(mark)?;
            *rest = &rest[1..];
            return "\x07\x08\x0c\n\r\t\x0b\\'\"`?".chars().nth(index);
        }
    };
    let code = u32::from_str_radix(rest.get(digits.clone()).filter(|digits| !digits.starts_with('+'))?, radix).ok()?;
    *rest = &rest[digits.end..];
    char::from_u32(code)
}
