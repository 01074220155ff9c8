//! Reads the journal, which is the API server's record of its clients' requests, and summarises the errors in it.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::SystemTime;

use coracle_escape::escape_line;
use coracle_proto::v1::{self, FaultEffect};

use crate::connection::Connection;
use crate::error::{Error, Result};

/// How many kinds of error a summary lists.
const MAX_ERROR_LINES: usize = 10;

/// One request for a resource, as [`Controls::journal`](crate::Controls::journal) returns it.
///
/// A field that does not apply to the request is empty.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct JournalEntry {
    /// The user who sent the request.
    pub user: String,
    /// The program in the user agent, such as `kubectl`.
    pub program: String,
    /// The RBAC verb: `get`, `list`, `watch`, `create`, `update`, `patch`, `delete` or `deletecollection`.
    pub verb: String,
    /// The API group, which is empty for the core group.
    pub group: String,
    /// The resource's plural name, such as `pods`.
    pub resource: String,
    /// The subresource, such as `status`.
    pub subresource: String,
    /// The namespace that the request was for.
    pub namespace: String,
    /// The object's name.
    pub name: String,
    /// The HTTP status code, for gRPC calls too. It is 0 if the client disconnected before the response.
    pub code: u16,
    /// The fault that was injected into the request, named as on the command line: `conflict`, `lost-reply` and so on.
    pub fault: Option<String>,
    /// The cluster's time when the request was answered.
    pub time: SystemTime,
    /// The start of the error's message, if the request failed.
    pub message: String,
}

impl JournalEntry {
    fn from_proto(entry: v1::JournalEntry) -> Self {
        let fault = Some(entry.fault()).filter(|effect| *effect != FaultEffect::Unspecified);
        let fault = fault
            .map(|effect| effect.as_str_name().trim_start_matches("FAULT_EFFECT_").to_lowercase().replace('_', "-"));
        let time =
            entry.time.parse::<jiff::Timestamp>().and_then(SystemTime::try_from).unwrap_or(SystemTime::UNIX_EPOCH);
        let code = entry.code.try_into().unwrap_or_default();
        let v1::JournalEntry { user, program, verb, group, resource, subresource, namespace, name, message, .. } =
            entry;
        Self { user, program, verb, group, resource, subresource, namespace, name, code, fault, time, message }
    }
}

pub(crate) async fn read(connection: &Connection, client: &str) -> Result<Vec<JournalEntry>> {
    let request = v1::ReadJournalRequest { client: client.to_owned() };
    let mut chunks = connection.server_control().read_journal(request).await?.into_inner();
    let mut entries = Vec::new();
    while let Some(chunk) = chunks.message().await? {
        entries.extend(chunk.entries.into_iter().map(JournalEntry::from_proto));
    }
    Ok(entries)
}

/// Adds the clients' errors to the report of a wait that has timed out. A server without a journal adds nothing.
pub(crate) async fn with_recent_errors(connection: &Connection, report: &str) -> Error {
    match summarize_errors(&read(connection, "").await.unwrap_or_default()) {
        Some(errors) => Error::new(format_args!("{}\n\n{errors}", report.trim_end())),
        None => Error::new(report),
    }
}

/// Counts the failed requests by client, verb, resource and code. Returns `None` if none has failed.
pub(crate) fn summarize_errors(entries: &[JournalEntry]) -> Option<String> {
    let mut groups = BTreeMap::<_, (usize, usize)>::new();
    for (index, entry) in entries.iter().enumerate().filter(|(_, entry)| entry.code >= 400) {
        let JournalEntry { user, program, verb, group, resource, subresource, code, .. } = entry;
        let (count, last) = groups.entry((user, program, verb, group, resource, subresource, code)).or_default();
        *count += 1;
        *last = index;
    }
    let mut groups = Vec::from_iter(groups.into_values());
    // A healthy controller gets 404 and 409 all the time, so those must not push the other errors out.
    groups.sort_by_key(|(_, last)| (matches!(entries[*last].code, 404 | 409), Reverse(*last)));
    let mut lines =
        Vec::from_iter(groups.iter().take(MAX_ERROR_LINES).map(|(count, last)| error_line(*count, &entries[*last])));
    if groups.len() > MAX_ERROR_LINES {
        lines.push(format!("and {} more: see the journal", groups.len() - MAX_ERROR_LINES));
    }
    (!lines.is_empty()).then(|| format!("Requests that failed:\n  {}", lines.join("\n  ")))
}

fn error_line(count: usize, last: &JournalEntry) -> String {
    let JournalEntry { user, program, verb, resource, subresource, code, message, .. } = last;
    let program = if program.is_empty() { String::new() } else { format!(" ({program})") };
    let slash = if subresource.is_empty() { "" } else { "/" };
    let time = jiff::Timestamp::try_from(last.time).unwrap_or_default().strftime("%T");
    let line = format!(
        "{count} by {user}{program}: {verb} {resource}{slash}{subresource} got {code}, last at {time}: {message}"
    );
    escape_line(line.replace('\n', " ").trim_end_matches([':', ' ']))
}
