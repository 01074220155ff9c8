//! Reads HTTP/1.1 responses whose body has a `Content-Length` or is chunked. An API server sends no others.

use anyhow::{Context, Result, ensure};
use http::StatusCode;
use tokio::io::{AsyncBufRead, AsyncBufReadExt};

const CLOSED: &str = "the server has closed the connection";

pub(crate) struct ResponseReader<S> {
    stream: S,
    line: Vec<u8>,
    /// How much is unread of the body, or of its current chunk.
    remaining_bytes: usize,
    /// Whether the body is chunked, and its last chunk has not come yet.
    has_more_chunks: bool,
}

impl<S: AsyncBufRead + Unpin> ResponseReader<S> {
    pub(crate) fn new(stream: S) -> Self {
        Self { stream, line: Vec::new(), remaining_bytes: 0, has_more_chunks: false }
    }

    pub(crate) fn stream(&mut self) -> &mut S {
        &mut self.stream
    }

    /// Reads the status line and the headers of the next response.
    pub(crate) async fn read_head(&mut self) -> Result<StatusCode> {
        let code = self.read_line().await?.strip_prefix(b"HTTP/1.1 ").and_then(|rest| rest.get(..3));
        let status = StatusCode::from_bytes(code.context("the response is not HTTP/1.1")?)?;
        loop {
            let line = self.read_line().await?;
            if line.is_empty() {
                return Ok(status);
            } else if let Some(length) = header_value(line, "content-length:") {
                self.remaining_bytes = str::from_utf8(length)?.parse()?;
            } else if header_value(line, "transfer-encoding:") == Some(b"chunked") {
                self.has_more_chunks = true;
            }
        }
    }

    /// Appends the next part of the body to `out`. Returns false once the body has ended.
    pub(crate) async fn read_some(&mut self, out: &mut Vec<u8>) -> Result<bool> {
        if self.remaining_bytes == 0 && self.has_more_chunks {
            self.begin_chunk().await?;
        }
        if self.remaining_bytes == 0 {
            return Ok(false);
        }
        let available = self.stream.fill_buf().await?;
        let length = available.len().min(self.remaining_bytes);
        ensure!(length > 0, CLOSED);
        out.extend_from_slice(&available[..length]);
        self.stream.consume(length);
        self.remaining_bytes -= length;
        Ok(true)
    }

    async fn begin_chunk(&mut self) -> Result<()> {
        // An empty line ends the previous chunk.
        while self.read_line().await?.is_empty() {}
        self.remaining_bytes = usize::from_str_radix(str::from_utf8(self.line.trim_ascii())?, 16)?;
        self.has_more_chunks = self.remaining_bytes > 0;
        while !self.has_more_chunks && !self.read_line().await?.is_empty() {}
        Ok(())
    }

    async fn read_line(&mut self) -> Result<&[u8]> {
        self.line.clear();
        self.stream.read_until(b'\n', &mut self.line).await?;
        self.line.strip_suffix(b"\r\n").context(CLOSED)
    }
}

fn header_value<'a>(line: &'a [u8], name_and_colon: &str) -> Option<&'a [u8]> {
    let (name, value) = line.split_at_checked(name_and_colon.len())?;
    name.eq_ignore_ascii_case(name_and_colon.as_bytes()).then(|| value.trim_ascii())
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use tokio::io::BufReader;

    use super::*;

    const CHUNKED: &str =
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\nA\r\n0123456\r\n9\r\n0\r\n\r\n";
    const SIZED: &str = "HTTP/1.1 404 Not Found\r\ncontent-length: 3\r\nother: 1\r\n\r\nxyz";

    async fn read(reader: &mut ResponseReader<impl AsyncBufRead + Unpin>) -> Result<(u16, String)> {
        let status = reader.read_head().await?;
        let mut body = Vec::new();
        while reader.read_some(&mut body).await? {}
        Ok((status.as_u16(), String::from_utf8(body)?))
    }

    #[test]
    fn responses_follow_each_other_however_their_bytes_arrive() {
        let text = [CHUNKED, SIZED, CHUNKED].concat();
        for capacity in [1, 5, 1000] {
            let mut reader = ResponseReader::new(BufReader::with_capacity(capacity, text.as_bytes()));
            for (status, body) in [(200, "ab0123456\r\n9"), (404, "xyz"), (200, "ab0123456\r\n9")] {
                assert_eq!(read(&mut reader).now_or_never().unwrap().unwrap(), (status, body.to_owned()));
            }
        }
    }

    #[test]
    fn a_response_that_is_cut_short_is_an_error() {
        for text in [CHUNKED, SIZED] {
            for length in 0..text.len() {
                assert!(read(&mut ResponseReader::new(&text.as_bytes()[..length])).now_or_never().unwrap().is_err());
            }
        }
    }
}
