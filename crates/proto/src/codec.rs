//! The protobuf codec of the generated stubs. It is tonic's, with smaller buffers, to save memory with many watches.

use std::marker::PhantomData;

use prost::Message;
use tonic::codec::BufferSettings;
use tonic_prost::{ProstDecoder, ProstEncoder};

/// A call has up to four buffers, which grow as needed. tonic's own take 8 KiB each, even for a watch that stays quiet.
const INITIAL_BUFFER_BYTES: usize = 512;
/// A stream's waiting messages are encoded together up to this size. A buffer never shrinks, so
/// a larger batch would cost memory for the life of the stream.
const BATCH_BYTES: usize = 2 << 10;

pub(crate) struct Codec<Sent, Received>(PhantomData<(Sent, Received)>);

impl<Sent, Received> Default for Codec<Sent, Received> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<Sent: Message + 'static, Received: Message + Default + 'static> tonic::codec::Codec for Codec<Sent, Received> {
    type Encode = Sent;
    type Decode = Received;
    type Encoder = ProstEncoder<Sent>;
    type Decoder = ProstDecoder<Received>;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::new(BufferSettings::new(INITIAL_BUFFER_BYTES, BATCH_BYTES))
    }

    fn decoder(&mut self) -> Self::Decoder {
        ProstDecoder::new(BufferSettings::new(INITIAL_BUFFER_BYTES, BATCH_BYTES))
    }
}
