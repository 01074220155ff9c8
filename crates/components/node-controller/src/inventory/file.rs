//! An inventory that is read from a file with one node name on each line.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use futures::FutureExt;
use futures::future::BoxFuture;

use super::Inventory;

const MAX_BYTES: u64 = 16 << 20;

/// The file is opened again for each reading, because editors save a file by replacing it.
pub(crate) struct FileInventory(pub(crate) PathBuf);

impl FileInventory {
    async fn read(&self) -> anyhow::Result<HashSet<String>> {
        let metadata = tokio::fs::metadata(&self.0).await?;
        ensure!(metadata.is_file(), "it is not a regular file");
        ensure!(metadata.len() <= MAX_BYTES, "it is larger than {} MiB", MAX_BYTES >> 20);
        names(&tokio::fs::read(&self.0).await?)
    }
}

impl Inventory for FileInventory {
    fn name(&self) -> &'static str {
        "file"
    }

    fn machines(&self) -> BoxFuture<'_, anyhow::Result<HashSet<String>>> {
        async { self.read().await.with_context(|| self.0.display().to_string()) }.boxed()
    }
}

/// Decodes UTF-8, or UTF-16 with a byte order mark, which is what Windows PowerShell writes.
fn decode(bytes: &[u8]) -> Option<String> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, []) = bytes.as_chunks() else { return None };
        char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<_, _>>().ok()
    };
    match bytes {
        [0xff, 0xfe, text @ ..] => utf16(text, u16::from_le_bytes),
        [0xfe, 0xff, text @ ..] => utf16(text, u16::from_be_bytes),
        // Invalid UTF-8 is either in a comment or in a name that will be rejected anyway.
        [0xef, 0xbb, 0xbf, text @ ..] | text => Some(String::from_utf8_lossy(text).into_owned()),
    }
}

/// Parses the file. One invalid line fails the whole reading, because skipping it could delete the node that it meant.
fn names(bytes: &[u8]) -> anyhow::Result<HashSet<String>> {
    let text = decode(bytes).context("it is not valid UTF-16")?;
    let lines = text.lines().flat_map(|line| line.split('\r')).zip(1..);
    lines
        .map(|(line, number)| (line.split('#').next().unwrap_or_default().trim().to_ascii_lowercase(), number))
        .filter(|(name, _)| !name.is_empty())
        .map(|(name, number): (String, u32)| {
            ensure!(coracle_api::names::dns_subdomain(&name).is_empty(), "line {number} is not the name of one node");
            Ok(name)
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_read_however_it_was_saved() {
        let utf16: Vec<u8> = "\u{feff}a\r\nb\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        let files: [&[u8]; 5] =
            [b"a\nb", b"\xef\xbb\xbfa\r\nb\r\n", b"# caf\xe9\n\n  A \t\nb # spare\na\n", b"a\rb\r", &utf16];
        for file in files {
            assert_eq!(names(file).unwrap(), HashSet::from(["a".into(), "b".into()]), "{file:?}");
        }
    }

    #[test]
    fn a_line_that_is_not_a_name_fails_the_reading() {
        for file in ["a\nb, c\n", "a\n- b\n", "a\n\0\0\0"] {
            assert!(names(file.as_bytes()).unwrap_err().to_string().contains("line 2"), "{file:?}");
        }
    }
}
