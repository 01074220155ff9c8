//! Regular expressions in Go's syntax.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use regex::{Regex, RegexBuilder};

const MAX_REPEAT: u32 = 1000;
const REMEMBERED: usize = 512;

/// Compiles a pattern, or finds it among those compiled lately: definitions repeat a few of them many times.
pub fn pattern(source: &str) -> Result<Arc<Regex>, String> {
    static COMPILED: Mutex<BTreeMap<String, Arc<Regex>>> = Mutex::new(BTreeMap::new());
    if let Some(known) = COMPILED.lock().get(source) {
        return Ok(known.clone());
    }
    let built = RegexBuilder::new(&translate(source)?).octal(true).build();
    // The last line of the library's error names the problem; those before it quote the translation.
    let problem = |error: regex::Error| error.to_string().lines().last().unwrap_or_default().replace("error: ", "");
    let built = Arc::new(built.map_err(problem)?);
    let mut compiled = COMPILED.lock();
    if compiled.len() == REMEMBERED {
        compiled.clear();
    }
    compiled.insert(source.to_owned(), built.clone());
    Ok(built)
}

/// Go's classes are ASCII, and it takes as literals much that the `regex` crate takes as syntax.
fn translate(source: &str) -> Result<String, String> {
    let (mut out, mut rest) = (String::new(), source);
    while let Some(character) = next(&mut rest) {
        match character {
            '\\' if rest.starts_with('Q') => {
                let (literal, after) = rest[1..].split_once("\\E").unwrap_or((&rest[1..], ""));
                out += &regex::escape(literal);
                rest = after;
            }
            '\\' => out += &escape(&mut rest)?,
            '[' => out += &class(&mut rest)?,
            '{' => match rest
                .get(..rest.len().min(12))
                .unwrap_or(rest)
                .split_once('}')
                .filter(|(counts, _)| is_repeat(counts))
            {
                Some((counts, _))
                    if counts.split(',').any(|count| count.parse().is_ok_and(|n: u32| n > MAX_REPEAT)) =>
                {
                    return Err(format!("a repeat count is over {MAX_REPEAT}"));
                }
                Some(_) => out.push('{'),
                None => out += "\\{",
            },
            '*' | '+' if rest.starts_with(['*', '+']) => return Err("invalid nested repetition operator".to_owned()),
            '(' if has_unknown_flag(rest) => return Err("invalid or unsupported Perl syntax".to_owned()),
            other => out.push(other),
        }
    }
    Ok(out)
}

fn next(rest: &mut &str) -> Option<char> {
    let mut characters = rest.chars();
    let first = characters.next();
    *rest = characters.as_str();
    first
}

fn has_unknown_flag(group: &str) -> bool {
    let after_flags = group.strip_prefix('?').map(|flags| flags.trim_start_matches(['i', 'm', 's', 'U', '-']));
    after_flags.is_some_and(|after| after.starts_with(['x', 'u', 'R']))
}

fn is_repeat(counts: &str) -> bool {
    let (least, most) = counts.split_once(',').unwrap_or((counts, ""));
    !least.is_empty() && [least, most].concat().bytes().all(|digit| digit.is_ascii_digit())
}

/// What follows a backslash.
fn escape(rest: &mut &str) -> Result<String, String> {
    Ok(match next(rest).ok_or("trailing backslash at end of expression")? {
        'd' => "[0-9]".to_owned(),
        'D' => "[^0-9]".to_owned(),
        'w' => "[0-9A-Za-z_]".to_owned(),
        'W' => "[^0-9A-Za-z_]".to_owned(),
        's' => r"[\t\n\f\r ]".to_owned(),
        'S' => r"[^\t\n\f\r ]".to_owned(),
        edge @ ('b' | 'B') => format!(r"(?-u:\{edge})"),
        mark @ ('p' | 'P' | 'x') if rest.starts_with('{') => {
            let (name, after) = rest.split_once('}').ok_or("missing closing }")?;
            *rest = after;
            match name.strip_prefix("{^") {
                Some(name) => format!(r"\{}{{{name}}}", if mark == 'p' { 'P' } else { 'p' }),
                None => format!(r"\{mark}{name}}}"),
            }
        }
        digit @ '1'..='9' if !rest.starts_with(|c: char| c.is_digit(8)) => {
            return Err(format!(r"invalid escape sequence \{digit}"));
        }
        mark @ ('u' | 'U') => return Err(format!(r"invalid escape sequence \{mark}")),
        letter if letter.is_alphanumeric() => format!(r"\{letter}"),
        sign => literal(sign),
    })
}

fn literal(character: char) -> String {
    regex::escape(character.encode_utf8(&mut [0; 4]))
}

/// What follows an opening bracket.
fn class(rest: &mut &str) -> Result<String, String> {
    let mut out = String::from("[");
    if let Some(after) = rest.strip_prefix('^') {
        (out, *rest) = ("[^".to_owned(), after);
    }
    let (mut first, mut may_begin_range, mut ends_range) = (true, false, false);
    loop {
        let character = next(rest).ok_or("missing closing ]")?;
        let name_length =
            rest.strip_prefix(':').and_then(|name| name.find(|c: char| !c.is_ascii_lowercase() && c != '^'));
        let item = match (character, name_length) {
            (']', _) if !first => return Ok(out + "]"),
            ('-', _) if may_begin_range && !rest.starts_with(']') => {
                (may_begin_range, ends_range) = (false, true);
                out.push('-');
                continue;
            }
            ('[', Some(length)) if rest[1 + length..].starts_with(":]") => {
                let (name, after) = rest.split_at(length + 3);
                *rest = after;
                format!("[{name}")
            }
            ('\\', _) => escape(rest)?,
            _ => literal(character),
        };
        let is_set = item.starts_with('[') || item.starts_with(r"\p") || item.starts_with(r"\P");
        (first, may_begin_range, ends_range) = (false, !is_set && !ends_range, false);
        out += &item;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_mean_what_they_mean_in_go() {
        for (source, text, matches) in [
            (r"^\d+$", "٣", false),
            (r"^[\w-.]+$", "a-b.c", true),
            (r"^[a-z0-9-_]+$", "a-_", true),
            (r"^[+--]$", ",", true),
            (r"^[[a&&b]+$", "[&", true),
            (r"^[]a]+$", "]a", true),
            (r"^[[:alpha:]]{2,3}$", "ab", true),
            (r"^{{.*}}$", "{{x}}", true),
            (r"^a{,2}$", "a{,2}", true),
            (r"^\<\Qa.b\E\>$", "<a.b>", true),
            (r"^\p{L}\p{^L}\x{41}$", "é1A", true),
        ] {
            assert_eq!(pattern(source).unwrap().is_match(text), matches, "{source}");
        }
    }

    #[test]
    fn what_go_refuses_is_refused() {
        for source in ["(", "[a", "a{1001}", "(?=a)", "(?x)a", r"(a)\1", "a++", r"\u0041", "\\"] {
            assert!(pattern(source).is_err(), "{source}");
        }
    }
}
