//! The UIDs of new objects.

use std::cell::RefCell;

use coracle_json::Text;
use ring::rand::{SecureRandom, SystemRandom};
use uuid::{Builder, Uuid};

/// One system call fetches the random bytes of this many UIDs.
const BATCH_SIZE: usize = 32;

thread_local! {
    static UNUSED_BYTES: RefCell<Vec<uuid::Bytes>> = const { RefCell::new(Vec::new()) };
}

/// Returns a random UUID of version 4.
pub(super) fn new_uid() -> Text {
    let bytes = UNUSED_BYTES.with_borrow_mut(|unused| {
        if unused.is_empty() {
            let mut batch = [uuid::Bytes::default(); BATCH_SIZE];
            SystemRandom::new().fill(batch.as_flattened_mut()).ok()?;
            unused.extend(batch);
        }
        unused.pop()
    });
    let uuid = bytes.map_or_else(Uuid::new_v4, |bytes| Builder::from_random_bytes(bytes).into_uuid());
    Text::new(uuid.hyphenated().encode_lower(&mut Uuid::encode_buffer()))
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn uids_are_of_version_4_and_differ_across_batches() {
        let uids: HashSet<Text> = std::iter::repeat_with(new_uid).take(3 * BATCH_SIZE).collect();
        assert_eq!(uids.len(), 3 * BATCH_SIZE);
        assert!(uids.iter().all(|uid| uid.len() == 36 && Uuid::try_parse(uid).unwrap().get_version_num() == 4));
    }
}
