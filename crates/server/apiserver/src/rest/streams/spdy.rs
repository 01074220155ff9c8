//! The subset of SPDY/3.1 that Kubernetes clients use. They do not implement flow control, so this module does not
//! either.

mod headers;

use bytes::{Buf, Bytes, BytesMut};
use futures::StreamExt;

pub(super) use self::headers::Headers;
use super::connection::{Incoming, Outgoing};

const CONTROL: u32 = 0x8003_0000;
const SYN_STREAM: u32 = CONTROL | 1;
const SYN_REPLY: u32 = CONTROL | 2;
const RST_STREAM: u32 = CONTROL | 3;
const PING: u32 = CONTROL | 6;
const HEADERS: u32 = CONTROL | 8;
const FIN: u8 = 1;
const HEAD_BYTES: usize = 8;

/// Something that the client did on one stream.
#[derive(Debug, PartialEq)]
pub(super) enum Event {
    Opened { stream: u32, headers: Headers },
    Data { stream: u32, bytes: Bytes, is_last: bool },
    Reset { stream: u32 },
}

/// The server's side of a connection, on which only the client opens streams.
pub(super) struct Reader {
    pub(super) incoming: Incoming,
    buffer: BytesMut,
    headers: headers::Codec,
}

fn frame(word: u32, flags: u8, payload: &[u8]) -> Vec<u8> {
    let length = u32::from(flags) << 24 | payload.len() as u32;
    [&word.to_be_bytes(), &length.to_be_bytes(), payload].concat()
}

/// Encodes a data frame.
pub(super) fn data(stream: u32, bytes: &[u8]) -> Vec<u8> {
    frame(stream, 0, bytes)
}

/// Encodes the empty data frame that closes the server's side of a stream.
pub(super) fn finish(stream: u32) -> Vec<u8> {
    frame(stream, FIN, &[])
}

impl Reader {
    pub(super) fn new(incoming: Incoming) -> Self {
        Self { incoming, buffer: BytesMut::new(), headers: headers::Codec::new() }
    }

    /// Returns the next event, and replies to new streams and pings while it reads. Returns `None` once the client has
    /// disconnected or sent a malformed frame.
    pub(super) async fn next(&mut self, outgoing: &Outgoing) -> Option<Event> {
        loop {
            let (word, flags, mut payload) = self.read_frame().await?;
            match word {
                stream if stream >> 31 == 0 => {
                    return Some(Event::Data { stream, bytes: payload, is_last: flags & FIN != 0 });
                }
                SYN_STREAM => {
                    let headers = self.headers.read(payload.get(10..)?)?;
                    let stream = payload.get_u32() & (u32::MAX >> 1);
                    let reply = [&stream.to_be_bytes()[..], &self.headers.write_empty()].concat();
                    outgoing.send(frame(SYN_REPLY, 0, &reply)).await;
                    return Some(Event::Opened { stream, headers });
                }
                RST_STREAM => return Some(Event::Reset { stream: payload.try_get_u32().ok()? }),
                PING => drop(outgoing.send(frame(PING, 0, payload.get(..4)?)).await),
                // The block must be decompressed although it is unused, because later blocks refer back to it.
                HEADERS => drop(self.headers.read(payload.get(4..)?)?),
                other if other & 0xffff_0000 == CONTROL => {}
                _ => return None,
            }
        }
    }

    async fn read_frame(&mut self) -> Option<(u32, u8, Bytes)> {
        loop {
            if let Some(mut head) = self.buffer.get(..HEAD_BYTES) {
                let word = head.get_u32();
                let flags = head.get_u8();
                let length = head.get_uint(3) as usize;
                if self.buffer.len() >= HEAD_BYTES + length {
                    self.buffer.advance(HEAD_BYTES);
                    return Some((word, flags, self.buffer.split_to(length).freeze()));
                }
            }
            self.buffer.extend_from_slice(&self.incoming.next().await?);
        }
    }
}
