//! Fuzzes SPDY frames and their compressed headers. The events must not depend on how the bytes are split into reads.
#![no_main]

#[path = "../../crates/server/apiserver/src/rest/streams"]
mod streams {
    #[expect(dead_code, reason = "only the reader is fuzzed")]
    mod spdy;

    /// Stands in for the client's connection.
    mod connection {
        pub(super) type Incoming = futures::stream::BoxStream<'static, bytes::Bytes>;

        pub(super) struct Outgoing;

        impl Outgoing {
            pub(super) async fn send(&self, _: Vec<u8>) -> bool {
                true
            }
        }
    }

    use futures::{FutureExt, StreamExt};

    pub(super) fn events(input: &[u8], read_size: usize) -> Vec<impl PartialEq + std::fmt::Debug> {
        let reads = Vec::from_iter(input.chunks(read_size).map(bytes::Bytes::copy_from_slice));
        let mut reader = spdy::Reader::new(futures::stream::iter(reads).boxed());
        std::iter::from_fn(|| reader.next(&connection::Outgoing).now_or_never().unwrap()).collect()
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    assert_eq!(streams::events(input, 3), streams::events(input, usize::MAX));
});
