//! The selectable fields of one object.

use bytes::{Buf, BufMut};

/// The name and the value of each field, in one allocation. Separate strings would take more than twice the memory,
/// and the store keeps these for every version of every object.
///
/// The bytes are a name, its value, the next name and so on. Each has its length before it, as a `u32`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fields(Box<[u8]>);

impl Fields {
    /// Packs pairs of a name and a value.
    pub fn new(pairs: &[(impl AsRef<str>, impl AsRef<str>)]) -> Self {
        let texts = || pairs.iter().flat_map(|(name, value)| [name.as_ref(), value.as_ref()]);
        let mut bytes = Vec::with_capacity(texts().map(|text| size_of::<u32>() + text.len()).sum());
        for text in texts() {
            bytes.put_u32(text.len() as u32);
            bytes.put_slice(text.as_bytes());
        }
        Self(bytes.into())
    }

    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        let mut rest = &self.0[..];
        let mut next = || {
            let length = rest.try_get_u32().ok()?;
            rest.split_off(..length as usize)
        };
        let (_, value) = std::iter::from_fn(|| Some((next()?, next()?))).find(|(each, _)| *each == name.as_bytes())?;
        str::from_utf8(value).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_any_text_and_is_never_taken_for_a_name() {
        let fields = Fields::new(&[("a", "b"), ("b", ""), ("c", "\0\0\0\u{1}dé")]);
        let expected = [Some("b"), Some(""), Some("\0\0\0\u{1}dé"), None, None];
        assert_eq!(["a", "b", "c", "d", ""].map(|name| fields.get(name)), expected);
    }
}
