//! `coracle journal` and `coracle rbac`, which report the requests that a client has made.

use coracle::JournalEntry;
use serde_json::{Value, json};

use super::flags::ClusterFlags;
use super::output::print;

#[derive(clap::Args)]
pub(crate) struct Journal {
    /// A user, or the program in a user agent [default: everyone]
    client: Option<String>,
    /// Print only the requests that failed: counted by kind of error, or one by one with --json
    #[arg(long)]
    errors: bool,
    /// Print a JSON list
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    cluster: ClusterFlags,
}

impl Journal {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let controls = self.cluster.controls().await?;
        let client = self.client.unwrap_or_default();
        if self.errors && !self.json {
            return controls.failed_requests(&client).await?.map_or(Ok(()), print);
        }
        let mut entries = controls.journal(&client).await?;
        entries.retain(|entry| !self.errors || entry.code >= 400);
        if self.json { print(Value::from_iter(entries.iter().map(as_json))) } else { print(table(&entries).trim_end()) }
    }
}

fn time(entry: &JournalEntry) -> jiff::Timestamp {
    entry.time.try_into().unwrap_or_default()
}

fn as_json(entry: &JournalEntry) -> Value {
    let JournalEntry { user, program, verb, group, resource, subresource, namespace, name, code, fault, .. } = entry;
    json!({
        "user": user, "program": program, "verb": verb, "group": group, "resource": resource,
        "subresource": subresource, "namespace": namespace, "name": name, "code": code, "fault": fault,
        "time": format!("{:.6}", time(entry)), "message": entry.message,
    })
}

fn table(entries: &[JournalEntry]) -> String {
    let cells = |entry: &JournalEntry| {
        let grouped = format!("{}.{}", entry.resource, entry.group);
        let resource = format!("{}/{}", grouped.trim_end_matches('.'), entry.subresource);
        let code = entry.code.to_string();
        let fault = entry.fault.as_deref().unwrap_or_default();
        let resource = resource.trim_end_matches('/');
        let time = format!("{:.3}", time(entry));
        [&*entry.user, &entry.program, &entry.verb, resource, &entry.namespace, &entry.name, &code, fault, &time]
            .map(|cell| if cell.is_empty() { "-".to_owned() } else { cell.escape_debug().to_string() })
    };
    let head = ["USER", "PROGRAM", "VERB", "RESOURCE", "NAMESPACE", "NAME", "CODE", "FAULT", "TIME"].map(str::to_owned);
    let rows: Vec<_> = std::iter::once(head).chain(entries.iter().map(cells)).collect();
    let widths: [usize; 9] = std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    let line = |row: &[String; 9]| {
        let padded: String = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        format!("{}\n", padded.trim_end())
    };
    rows.iter().map(line).collect()
}

#[derive(clap::Args)]
pub(crate) struct Rbac {
    /// A user, or the program in a user agent
    client: String,
    /// Print JSON instead of YAML
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    cluster: ClusterFlags,
}

impl Rbac {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let yaml = self.cluster.controls().await?.rbac(&self.client).await?;
        if self.json {
            print(json!(coracle_schema::text::from_yaml(yaml.as_bytes())?.value))
        } else {
            print(yaml.trim_end())
        }
    }
}
