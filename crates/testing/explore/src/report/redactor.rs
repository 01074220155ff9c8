//! Hides Secrets' data in whatever the report quotes: field values, errors and the controller's log.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::record::History;

pub(super) const HIDDEN: &str = "<hidden>";
/// Shorter values, such as a port, would match all over a log. They are hidden only as a Secret's own field.
const MIN_SECRET_BYTES: usize = 4;

pub(crate) struct Redactor {
    /// The longest first, so that a value that contains another is hidden whole.
    secrets: Vec<String>,
}

impl Redactor {
    /// Knows every value that a Secret held in these runs: plain, in base64, and line by line.
    pub(crate) fn new<'a>(histories: impl IntoIterator<Item = &'a History>) -> Self {
        let values =
            histories.into_iter().flat_map(|history| &history.secrets).filter(|value| value.len() >= MIN_SECRET_BYTES);
        let forms = values
            .flat_map(|value| value.lines().map(|line| line.trim().to_owned()).chain([BASE64_STANDARD.encode(value)]));
        let mut secrets = Vec::from_iter(BTreeSet::from_iter(forms.filter(|form| form.len() >= MIN_SECRET_BYTES)));
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Self { secrets }
    }

    pub(crate) fn hide(&self, text: &str) -> String {
        self.secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, HIDDEN))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_hidden_plain_encoded_and_by_line() {
        let history = History {
            secrets: ["hunter22", "first line\nsecond line\n"].map(String::from).into(),
            ..History::default()
        };
        let hidden = Redactor::new([&history]).hide("a hunter22 b aHVudGVyMjI= c second line");
        assert_eq!(hidden, "a <hidden> b <hidden> c <hidden>");
    }
}
