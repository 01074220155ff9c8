//! CEL's reserved words, and how Kubernetes escapes field names that are not valid identifiers.

use std::borrow::Cow;

/// The reserved words, which cannot name a variable.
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

/// Escapes a field name as an expression has to write it.
pub(crate) fn escaped(name: &str) -> Cow<'_, str> {
    if RESERVED.contains(&name) {
        return format!("__{name}__").into();
    } else if !name.contains(['_', '.', '-', '/']) {
        return name.into();
    }
    let escaped = name.replace("__", "__underscores__").replace('.', "__dot__").replace('-', "__dash__");
    escaped.replace('/', "__slash__").into()
}
