//! The fixed bearer tokens of `--token-auth-file`.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use ring::digest::{SHA256, digest};

use crate::attributes::User;

/// The users by the digest of their token, so that the time that a lookup takes reveals nothing about a token.
#[derive(Default)]
pub(super) struct TokenFile(HashMap<Vec<u8>, User>);

impl TokenFile {
    pub(super) fn read(path: &Path) -> anyhow::Result<Self> {
        let parsed = std::fs::read_to_string(path).map_err(Into::into).and_then(|text| Self::parse(&text));
        parsed.with_context(|| format!("cannot use --token-auth-file {}", path.display()))
    }

    pub(super) fn parse(text: &str) -> anyhow::Result<Self> {
        let mut users = HashMap::new();
        for (number, line) in
            (1..).zip(text.trim_start_matches('\u{feff}').lines()).filter(|(_, line)| !line.is_empty())
        {
            let columns = columns(line).with_context(|| format!("line {number}"))?;
            let [token, name, uid, rest @ ..] = &columns[..] else {
                bail!("line {number} must have at least 3 columns: the token, the user's name and the uid");
            };
            let groups: Vec<&str> = rest.first().into_iter().flat_map(|groups| groups.split(',')).collect();
            if !token.is_empty() {
                let user = User { uid: uid.clone(), ..User::new(name, &groups) };
                users.insert(digest(&SHA256, token.as_bytes()).as_ref().to_vec(), user);
            }
        }
        Ok(Self(users))
    }

    pub(super) fn user(&self, token: &str) -> Option<User> {
        self.0.get(digest(&SHA256, token.as_bytes()).as_ref()).cloned()
    }
}

/// Splits one line of CSV into columns. A quoted column may contain commas, and a doubled quote stands for one quote.
fn columns(line: &str) -> anyhow::Result<Vec<String>> {
    let mut is_quoted = false;
    let split = line.split(|character| {
        is_quoted ^= character == '"';
        character == ',' && !is_quoted
    });
    let unquote = |column: &str| {
        let quoted = column.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
        let bare = quoted.map_or_else(|| column.to_owned(), |inner| inner.replace("\"\"", ""));
        ensure!(!bare.contains('"'), "a quote is not closed, or is in the middle of a column");
        Ok(quoted.unwrap_or(column).replace("\"\"", "\""))
    };
    split.map(unquote).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_quoted_column_holds_several_groups() {
        let file =
            TokenFile::parse("\u{feff}a,ann,1,\"x,y\"\r\n\nb,\"b\"\"o\",2,x,y\nc,old,3\nc,cy,\n,nobody,4\n").unwrap();
        let seen = |token| file.user(token).map(|user| format!("{} {} {}", user.name, user.uid, user.groups.join("+")));
        let expected = [Some("ann 1 x+y"), Some("b\"o 2 x"), Some("cy  "), None];
        assert_eq!(["a", "b", "c", ""].map(seen), expected.map(|text| text.map(String::from)));
    }

    #[test]
    fn an_error_names_the_line_and_not_its_token() {
        for text in ["a,b,c\nsecret,ann", "a,b,c\nsecret,ann,1,\"x", "a,b,c\nsecret,a\"n\"n,1"] {
            let error = format!("{:#}", TokenFile::parse(text).err().unwrap());
            assert!(error.starts_with("line 2") && !error.contains("secret"), "{error}");
        }
    }
}
