//! Kubernetes' dialect of JSONPath, which printer columns use. It differs from the standard in its names, escapes and
//! filters.

use std::cmp::Ordering;

use coracle_json::Value;

/// Limits the intermediate results, because every step of a path can multiply their number.
const MAX_RESULTS: usize = 100_000;

pub(crate) struct JsonPath(Vec<Step>);

enum Step {
    Field(String),
    Children,
    Descendants,
    /// A range of list items. A negative bound counts from the end.
    Slice(i64, Option<i64>),
    /// The items in which the path finds a value that passes the comparison, if there is one.
    Filter(JsonPath, Option<(&'static [Ordering], Value)>),
}

const COMPARISONS: [(&str, &[Ordering]); 6] = {
    use Ordering::{Equal, Greater, Less};
    [
        ("==", &[Equal]),
        ("!=", &[Less, Greater]),
        ("<=", &[Less, Equal]),
        (">=", &[Greater, Equal]),
        ("<", &[Less]),
        (">", &[Greater]),
    ]
};

impl JsonPath {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let mut steps = Vec::new();
        let mut rest = text.trim().trim_start_matches(['@', '$']);
        while !rest.is_empty() {
            let (step, after) = if let Some(filter) = rest.strip_prefix("[?(") {
                let (test, after) = filter.split_once(")]")?;
                (Self::filter(test)?, after)
            } else if let Some(bracketed) = rest.strip_prefix('[') {
                let (inside, after) = bracketed.split_once(']')?;
                (subscript(inside.split(',').next()?.trim())?, after)
            } else if rest.starts_with("..") {
                (Step::Descendants, &rest[1..])
            } else {
                field(rest.strip_prefix('.')?)
            };
            steps.extend(Some(step).filter(|step| !matches!(step, Step::Field(name) if name.is_empty())));
            rest = after.trim_start();
        }
        Some(Self(steps))
    }

    fn filter(test: &str) -> Option<Step> {
        let Some(at) = test.find(['=', '!', '<', '>']) else { return Some(Step::Filter(Self::parse(test)?, None)) };
        let (wanted, literal) =
            COMPARISONS.iter().find_map(|(sign, wanted)| Some((*wanted, test[at..].strip_prefix(sign)?.trim())))?;
        let literal = single_quoted(literal).map(Value::from).or_else(|| serde_json::from_str(literal).ok())?;
        Some(Step::Filter(Self::parse(&test[..at])?, Some((wanted, literal))))
    }

    pub(crate) fn first<'a>(&self, root: &'a Value) -> Option<&'a Value> {
        let found = self.0.iter().fold(vec![root], |found, step| {
            found.into_iter().flat_map(|value| step.take(value)).take(MAX_RESULTS).collect()
        });
        found.first().copied()
    }
}

fn single_quoted(text: &str) -> Option<&str> {
    text.strip_prefix('\'')?.strip_suffix('\'')
}

/// Parses a field name and returns the remaining text. A backslash escapes the next character.
fn field(text: &str) -> (Step, &str) {
    let mut escaped = false;
    let end = text.find(|c: char| !std::mem::replace(&mut escaped, c == '\\') && ".[ ".contains(c));
    let (name, rest) = text.split_at(end.unwrap_or(text.len()));
    (if name == "*" { Step::Children } else { Step::Field(name.replace('\\', "")) }, rest)
}

fn subscript(inside: &str) -> Option<Step> {
    let number = |text: &str| if text.is_empty() { Some(None) } else { text.parse().ok().map(Some) };
    Some(match (single_quoted(inside), inside.split(':').collect::<Vec<_>>().as_slice()) {
        (Some(name), _) => Step::Field(name.replace('\\', "")),
        (_, ["*"]) => Step::Slice(0, None),
        (_, [start, end, ..]) => Step::Slice(number(start)?.unwrap_or(0), number(end)?),
        _ => number(inside)?.map(|index: i64| Step::Slice(index, index.checked_add(1).filter(|end| *end != 0)))?,
    })
}

fn children(value: &Value) -> impl Iterator<Item = &Value> {
    value.items().iter().chain(value.fields().map(|(_, field)| field))
}

impl Step {
    fn take<'a>(&self, value: &'a Value) -> Vec<&'a Value> {
        let items = value.as_array().map(Vec::as_slice).unwrap_or_default();
        match self {
            Self::Field(name) => value.get(name).into_iter().collect(),
            Self::Children => children(value).collect(),
            Self::Descendants => {
                [value].into_iter().chain(children(value).flat_map(|child| self.take(child))).collect()
            }
            Self::Slice(start, end) => {
                let place = |index: i64| {
                    usize::try_from(if index < 0 { index + items.len() as i64 } else { index }).unwrap_or(usize::MAX)
                };
                items.get(place(*start)..end.map_or(items.len(), place)).into_iter().flatten().collect()
            }
            Self::Filter(path, test) => {
                let passes = |found: &Value| {
                    test.as_ref().is_none_or(|(wanted, literal)| {
                        compare(found, literal).is_some_and(|order| wanted.contains(&order))
                    })
                };
                items.iter().filter(|item| path.first(item).is_some_and(passes)).collect()
            }
        }
    }
}

fn compare(found: &Value, literal: &Value) -> Option<Ordering> {
    match (found, literal) {
        (Value::String(a), Value::String(b)) => Some(a.cmp(b)),
        (Value::Bool(a), Value::Bool(b)) => Some(a.cmp(b)),
        _ => found.as_f64()?.partial_cmp(&literal.as_f64()?),
    }
}

#[cfg(test)]
mod tests {
    use coracle_json::json;

    use super::*;

    #[test]
    fn a_path_finds_its_first_match() {
        let object =
            json!({"labels": {"a.b/c": 1}, "rows": [{"type": "A", "n": 2}, {"type": "Ready", "n": 3, "on": true}]});
        for (path, found) in [
            (r".labels.a\.b/c", Some(1)),
            (r".labels['a\.b/c']", Some(1)),
            (".labels.*", Some(1)),
            (".rows[*].n", Some(2)),
            (".rows[-1].n", Some(3)),
            (".rows[1:].n", Some(3)),
            (".rows[2].n", None),
            (r#".rows[?(@.type=="Ready")].n"#, Some(3)),
            (".rows[?(@.type == 'Ready')].n", Some(3)),
            (".rows[?(@.n>2)].n", Some(3)),
            (".rows[?(@.on)].n", Some(3)),
            ("..n", Some(2)),
        ] {
            assert_eq!(JsonPath::parse(path).unwrap().first(&object).and_then(Value::as_i64), found, "{path}");
        }
    }
}
