//! Rewrites what only Kubernetes' YAML parser allows into standard YAML with the same meaning.
//!
//! A rewrite is made where the standard parser has stopped, so it never touches the inside of another string. It keeps
//! the line numbers.

use std::ops::Range;

use granit_parser::{ErrorKind, Event, Parser, ScalarStyle, ScanError, Span};

/// Replaces a range of bytes of the text.
pub(super) struct Rewrite {
    pub(super) range: Range<usize>,
    pub(super) replacement: String,
}

impl Rewrite {
    fn new(start: usize, length: usize, replacement: impl Into<String>) -> Self {
        Self { range: start..start + length, replacement: replacement.into() }
    }
}

/// kubectl cuts a file at each line of `---` before it parses anything. So a comment may follow without a space, and
/// each part may have a byte order mark, as it does when files were concatenated.
pub(super) fn normalize_separators(text: &str) -> String {
    let mut normalized = String::with_capacity(text.len());
    let mut starts_document = true;
    for line in text.split_inclusive('\n') {
        let line = if starts_document { line.trim_start_matches('\u{feff}') } else { line };
        match line.strip_prefix("---#") {
            Some(comment) => normalized.extend(["--- #", comment]),
            None => normalized.push_str(line),
        }
        starts_document = line.starts_with("---");
    }
    normalized
}

/// Returns the rewrite that gets past an error, unless Kubernetes refuses the text too.
pub(super) fn rewrite_for_error(text: &str, error: &ScanError) -> Option<Rewrite> {
    let start = error.marker().byte_offset()?;
    let (before, rest) = text.split_at_checked(start)?;
    match error.kind() {
        // `"x"# comment`
        ErrorKind::CommentNotSeparated => rest.starts_with('#').then(|| Rewrite::new(start, 0, " ")),
        // `[cat, -]`
        ErrorKind::PlainScalarStartsWithDashFlowIndicator => {
            rest.starts_with('-').then(|| Rewrite::new(start, 1, "'-'"))
        }
        // `"it\'s"`
        ErrorKind::UnknownQuotedScalarEscape => escaped_apostrophe(rest).map(|at| Rewrite::new(start + at, 1, "")),
        // `*alias: value`
        ErrorKind::UnknownAnchor | ErrorKind::SimpleKeyExpected if rest.starts_with('*') => {
            let alias = rest.split(char::is_whitespace).next()?.strip_suffix(':')?;
            Some(Rewrite::new(start + alias.len(), 0, " "))
        }
        // A line between brackets that is indented with tabs, as pasted JSON may be
        ErrorKind::TabInBlockIndentation if ends_between_brackets(before) => {
            let indentation = before.len() - before.trim_end_matches([' ', '\t']).len();
            Some(Rewrite::new(start - indentation, indentation, " "))
        }
        // A `|` on the line below its key and in the same column, as a chart's `toYaml` may write it
        ErrorKind::SimpleKeyExpected if rest.starts_with(['|', '>']) && before.trim_end().ends_with(':') => {
            Some(Rewrite::new(start, 0, " "))
        }
        _ => None,
    }
}

fn ends_between_brackets(text: &str) -> bool {
    let error = Parser::new_from_str(text).find_map(Result::err);
    error.is_some_and(|error| matches!(error.kind(), ErrorKind::UnclosedFlowCollection { .. }))
}

/// In `[a, b:]` the colon is a part of the string for Kubernetes, where standard YAML starts a mapping.
pub(super) fn rewrite_for_event(text: &str, event: &Event, span: &Span) -> Option<Rewrite> {
    let Some((value, ScalarStyle::Plain { .. })) = event.scalar() else { return None };
    let start = span.start.byte_offset()?;
    let after = text.get(start..)?.strip_prefix(value)?.strip_prefix(':')?;
    let is_cut = !value.is_empty() && after.starts_with([',', ']', '}']);
    is_cut.then(|| Rewrite::new(start, value.len() + 1, format!("'{}:'", value.replace('\'', "''"))))
}

/// Returns the offset of the first `\'` in the double-quoted string with which `text` starts.
fn escaped_apostrophe(text: &str) -> Option<usize> {
    let mut bytes = text.bytes().enumerate().skip(1);
    loop {
        match bytes.next()? {
            (_, b'"') => return None,
            (at, b'\\') if bytes.next()?.1 == b'\'' => return Some(at),
            _ => {}
        }
    }
}
