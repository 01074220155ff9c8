//! Containers' logs.
//!
//! Docker stores a line of more than 16 KiB as several records with one timestamp. It prints that timestamp before each
//! of them, and counts each as a line for `tail`. So the agent always asks for timestamps, and joins the records
//! itself. Timestamps also keep bollard from taking a terminal's control characters for the header of a frame.

use bollard::container::LogOutput;
use bollard::models::HostConfigLogConfig;
use bollard::query_parameters::LogsOptions;
use coracle_proto::v1::LogSession;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use memchr::memmem;

use crate::engine::{Engine, plain};
use coracle_agent::runtime::Log;

const RECORD_BYTES: usize = 16 << 10;
/// The length of `2006-01-02T15:04:05.000000000Z` and the space after it.
const TIMESTAMP_BYTES: usize = 31;

/// One or more of Docker's records, all of one line.
struct Fragment {
    timestamp: Vec<u8>,
    text: Vec<u8>,
    records: u64,
    /// An earlier fragment began its line.
    is_continuation: bool,
}

#[derive(Default)]
struct Decoder {
    restores_line_ends: bool,
    /// For standard output and standard error: the timestamp of a line that has not ended.
    unfinished: [Option<Vec<u8>>; 2],
}

impl Decoder {
    /// A terminal's output has no frames, so bollard gives a whole line of it at once, with the timestamps inside.
    fn decode(&mut self, output: &LogOutput) -> Fragment {
        let unfinished = &mut self.unfinished[usize::from(matches!(output, LogOutput::StdErr { .. }))];
        let bytes: &[u8] = output.as_ref();
        let Some((timestamp, mut rest)) = bytes.split_at_checked(TIMESTAMP_BYTES).filter(|it| it.0.ends_with(b"Z "))
        else {
            // Docker's own report of a log that it cannot read has no timestamp.
            return Fragment { timestamp: Vec::new(), text: bytes.to_vec(), records: 1, is_continuation: false };
        };
        let is_continuation = unfinished.as_deref() == Some(timestamp);
        let mut fragment = Fragment { timestamp: timestamp.to_vec(), text: Vec::new(), records: 1, is_continuation };
        while let Some(at) = rest.get(RECORD_BYTES..).and_then(|beyond| memmem::find(beyond, timestamp)) {
            fragment.text.extend_from_slice(&rest[..RECORD_BYTES + at]);
            fragment.records += 1;
            rest = &rest[RECORD_BYTES + at + TIMESTAMP_BYTES..];
        }
        fragment.text.extend_from_slice(rest);
        if self.restores_line_ends && is_continuation && rest.len() < RECORD_BYTES && !rest.ends_with(b"\n") {
            fragment.text.push(b'\n');
        }
        *unfinished = (!fragment.text.ends_with(b"\n")).then(|| timestamp.to_vec());
        fragment
    }
}

impl Engine {
    /// The `local` driver keeps bytes as they are. `json-file` replaces those that are not UTF-8, and a character that
    /// lies across two records. Either rotates as a kubelet does by default.
    pub(crate) fn log_config(&self, tty: bool) -> HostConfigLogConfig {
        // Without frames, a line end that the `local` driver has dropped cannot be restored.
        let is_local = self.features.local_logs && !(tty && self.features.drops_line_ends);
        let rotation = [("max-size", "10m"), ("max-file", "5")];
        HostConfigLogConfig {
            typ: Some(if is_local { "local" } else { "json-file" }.to_owned()),
            config: Some(rotation.map(|(key, value)| (key.to_owned(), value.to_owned())).into()),
        }
    }

    pub(crate) async fn log(&self, container: &str, wanted: &LogSession) -> anyhow::Result<Log<'static>> {
        let tail = match wanted.tail_lines {
            Some(lines) if lines > 0 => self.records_of_last_lines(container, lines).await?,
            other => other,
        };
        let since = wanted.since_unix_seconds.unwrap_or(0).max(0).try_into().unwrap_or(i32::MAX);
        let fragments = self.fragments(container, tail, since, wanted.follow);
        let timestamps = wanted.timestamps;
        let lines = fragments.map_ok(move |Fragment { timestamp, text, is_continuation, .. }| {
            if timestamps && !is_continuation { [timestamp, text].concat() } else { text }.into()
        });
        Ok(lines.boxed())
    }

    /// How many records hold the log's last `lines` lines. `None` if that is all of them.
    async fn records_of_last_lines(&self, container: &str, lines: u64) -> anyhow::Result<Option<u64>> {
        // The first line that is read may lack its start, so one more is needed.
        let mut asked = lines.saturating_add(1);
        while i32::try_from(asked).is_ok() {
            let mut fragments = self.fragments(container, Some(asked), 0, false);
            let mut line_starts = Vec::new();
            let mut read = 0;
            while let Some(fragment) = fragments.try_next().await? {
                line_starts.extend((!fragment.is_continuation).then_some(read));
                read += fragment.records;
            }
            if let Some(start) = line_starts.iter().skip(1).rev().nth(usize::try_from(lines - 1)?) {
                return Ok(Some(read - start));
            }
            if read < asked {
                break;
            }
            asked *= 4;
        }
        Ok(None)
    }

    fn fragments(
        &self,
        container: &str,
        tail: Option<u64>,
        since: i32,
        follow: bool,
    ) -> BoxStream<'static, anyhow::Result<Fragment>> {
        let tail = tail.map_or("all".to_owned(), |records| records.to_string());
        let options = LogsOptions { stdout: true, stderr: true, timestamps: true, follow, tail, since, until: 0 };
        let mut decoder = Decoder { restores_line_ends: self.features.drops_line_ends, ..Decoder::default() };
        self.api.logs(container, Some(options)).map_err(plain).map_ok(move |output| decoder.decode(&output)).boxed()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_records_of_a_long_line_are_joined() {
        let stamp = "2026-01-01T00:00:00.000000001Z ";
        let full = "x".repeat(RECORD_BYTES);
        let framed = |text: &str| LogOutput::StdOut { message: format!("{stamp}{text}").into() };
        let terminal = LogOutput::Console { message: format!("{stamp}{full}{stamp}{full}{stamp}end\r\n").into() };
        for (restores_line_ends, outputs, expected) in [
            (false, vec![framed(&full), framed("end\n"), framed("next\n")], format!("|{full}end\n|next\n")),
            (false, vec![framed(&full), framed("end")], format!("|{full}end")),
            (true, vec![framed(&full), framed(&full), framed(""), framed("end")], format!("|{full}{full}\n|end")),
            (true, vec![terminal], format!("|{full}{full}end\r\n")),
        ] {
            let mut decoder = Decoder { restores_line_ends, ..Decoder::default() };
            let fragments = outputs.iter().map(|output| decoder.decode(output));
            let marked = fragments.flat_map(|it| (!it.is_continuation).then_some(b'|').into_iter().chain(it.text));
            assert!(marked.eq(expected.bytes()), "{}", expected.replace(&full, "FULL"));
        }
    }
}
