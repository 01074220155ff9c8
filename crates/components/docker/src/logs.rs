//! Configures and reads the logs of containers.
//!
//! Docker stores a line of more than 16 KiB as several records with one timestamp. It prints that timestamp before each
//! of them, and counts each as a line for `tail`. So the agent always asks for timestamps, and joins the records
//! itself. Timestamps also keep bollard from taking a terminal's control characters for the header of a frame.

use bollard::container::LogOutput;
use bollard::models::HostConfigLogConfig;
use bollard::query_parameters::LogsOptions;
use coracle_agent::runtime::LogStream;
use coracle_proto::v1::LogSession;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use memchr::memmem;

use crate::engine::{Engine, error_message};
use crate::features::EngineFeatures;

/// The size at which Docker splits a line.
const RECORD_BYTES: usize = 16 << 10;
/// The length of `2006-01-02T15:04:05.000000000Z` and the space after it.
const TIMESTAMP_BYTES: usize = 31;

/// One or more of Docker's records, all of one line.
struct Fragment {
    timestamp: Vec<u8>,
    text: Vec<u8>,
    records: u64,
    /// Whether an earlier fragment began this line.
    is_continuation: bool,
}

/// Separates Docker's timestamps from the text, and recognises the records that belong to one line.
#[derive(Default)]
struct Decoder {
    restores_line_ends: bool,
    /// The timestamp of a line that has not ended, for standard output and for standard error.
    unfinished: [Option<Vec<u8>>; 2],
}

impl Decoder {
    /// Decodes one chunk. A terminal's output has no frames, so bollard gives a whole line of it at once, with the
    /// timestamps of its records inside.
    fn decode(&mut self, output: &LogOutput) -> Fragment {
        let unfinished = &mut self.unfinished[usize::from(matches!(output, LogOutput::StdErr { .. }))];
        let bytes: &[u8] = output.as_ref();
        let Some((timestamp, mut rest)) =
            bytes.split_at_checked(TIMESTAMP_BYTES).filter(|(timestamp, _)| timestamp.ends_with(b"Z "))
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

/// Chooses the logging driver, with the kubelet's default rotation.
///
/// The `local` driver keeps bytes as they are. `json-file` replaces those that are not UTF-8, and also a character that
/// lies across two records.
pub(crate) fn log_config(features: &EngineFeatures, tty: bool) -> HostConfigLogConfig {
    // Without frames, a line end that the `local` driver has dropped cannot be restored.
    let is_local = features.local_logs && !(tty && features.drops_line_ends);
    let rotation = [("max-size", "10m"), ("max-file", "5")];
    HostConfigLogConfig {
        typ: Some(if is_local { "local" } else { "json-file" }.to_owned()),
        config: Some(rotation.map(|(key, value)| (key.to_owned(), value.to_owned())).into()),
    }
}

/// Reads the log of the container with this Docker ID.
pub(crate) async fn read(engine: &Engine, container: &str, options: &LogSession) -> anyhow::Result<LogStream<'static>> {
    let tail = match options.tail_lines {
        Some(lines) if lines > 0 => records_of_last_lines(engine, container, lines).await?,
        other => other,
    };
    let since = options.since_unix_seconds.unwrap_or(0).max(0).try_into().unwrap_or(i32::MAX);
    let fragments = fragments(engine, container, tail, since, options.follow);
    let timestamps = options.timestamps;
    let lines = fragments.map_ok(move |Fragment { timestamp, text, is_continuation, .. }| {
        if timestamps && !is_continuation { [timestamp, text].concat() } else { text }.into()
    });
    Ok(lines.boxed())
}

/// Returns how many records hold the last `lines` lines of the log, or `None` if that is all of them.
async fn records_of_last_lines(engine: &Engine, container: &str, lines: u64) -> anyhow::Result<Option<u64>> {
    // The first line that is read may lack its start, so one more is needed.
    let mut requested_records = lines.saturating_add(1);
    while i32::try_from(requested_records).is_ok() {
        let mut fragments = fragments(engine, container, Some(requested_records), 0, false);
        let mut line_starts = Vec::new();
        let mut records_read = 0;
        while let Some(fragment) = fragments.try_next().await? {
            line_starts.extend((!fragment.is_continuation).then_some(records_read));
            records_read += fragment.records;
        }
        if let Some(start) = line_starts.iter().skip(1).rev().nth(usize::try_from(lines - 1)?) {
            return Ok(Some(records_read - start));
        }
        if records_read < requested_records {
            break;
        }
        requested_records *= 4;
    }
    Ok(None)
}

fn fragments(
    engine: &Engine,
    container: &str,
    tail: Option<u64>,
    since: i32,
    follow: bool,
) -> BoxStream<'static, anyhow::Result<Fragment>> {
    let tail = tail.map_or("all".to_owned(), |records| records.to_string());
    let options = LogsOptions { stdout: true, stderr: true, timestamps: true, follow, tail, since, until: 0 };
    let mut decoder = Decoder { restores_line_ends: engine.features.drops_line_ends, ..Decoder::default() };
    engine
        .api
        .logs(container, Some(options))
        .map_err(error_message)
        .map_ok(move |output| decoder.decode(&output))
        .boxed()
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
            let marked = fragments
                .flat_map(|fragment| (!fragment.is_continuation).then_some(b'|').into_iter().chain(fragment.text));
            assert!(marked.eq(expected.bytes()), "{}", expected.replace(&full, "FULL"));
        }
    }
}
