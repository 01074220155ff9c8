//! Parses the files that a variable's `fileKeyRef` names, in which each variable is written as `NAME='VALUE'`.

const BLANKS: [char; 2] = [' ', '\t'];

/// Returns the first value of the variable `key`. As under the kubelet, an empty value counts as missing, and the lines
/// after the variable are not checked. The error names a line, and quotes nothing, because values may be secrets.
pub(crate) fn find(text: &str, key: &str) -> Result<Option<String>, String> {
    let mut lines = text.trim_start_matches('\u{feff}').lines().zip(1..);
    while let Some((line, number)) = lines.next() {
        let line = line.trim_start_matches(BLANKS);
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let problem = |text: &str| format!("line {number}: {text}");
        let (name, rest) = line
            .split_once('=')
            .filter(|(name, _)| !name.is_empty() && !name.ends_with(BLANKS))
            .ok_or_else(|| problem("expected NAME='VALUE'"))?;
        let mut value = String::new();
        // A blank after the equals sign ends the value, as it does in a shell.
        if !rest.starts_with(BLANKS) {
            let mut rest = rest.strip_prefix('\'').ok_or_else(|| problem("the value must be in single quotes"))?;
            let after = loop {
                if let Some((end, after)) = rest.split_once('\'') {
                    value.push_str(end);
                    break after.trim_start_matches(BLANKS);
                }
                value.extend([rest, "\n"]);
                rest = lines.next().ok_or_else(|| problem("the quote is not closed"))?.0;
            };
            if !after.is_empty() && !after.starts_with('#') {
                return Err(problem("only a comment may follow the closing quote"));
            }
        }
        if name == key {
            return Ok(Some(value).filter(|value| !value.is_empty()));
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_the_text_between_its_quotes() {
        for (text, expected) in [
            ("\u{feff}# note\r\n\r\n  A='$B \\n #' # note\r\nA='2'", Ok(Some("$B \\n #"))),
            ("B='x\nA=1'\nA='1\r\n2'\nbroken", Ok(Some("1\n2"))),
            ("A=''", Ok(None)),
            ("A= '1'", Ok(None)),
            ("AB='1'", Ok(None)),
            ("\nA=1", Err("line 2: the value must be in single quotes")),
            ("A ='1'", Err("line 1: expected NAME='VALUE'")),
            ("A='1\n", Err("line 1: the quote is not closed")),
            ("A='1'2", Err("line 1: only a comment may follow the closing quote")),
        ] {
            let expected = expected.map(|value| value.map(str::to_owned)).map_err(str::to_owned);
            assert_eq!(find(text, "A"), expected, "{text}");
        }
    }
}
