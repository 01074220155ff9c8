//! `coracle fault` and `coracle chaos`, which make the API server misbehave towards its clients.

use std::io::Write;
use std::time::Duration;

use coracle::{Fault, FaultStatus};
use coracle_flags::period;
use serde_json::{Value, json};

use super::flags::ClusterFlags;
use super::output::print;

#[derive(clap::Args)]
pub(crate) struct FaultCommand {
    #[command(subcommand)]
    effect: Effect,
    #[command(flatten)]
    cluster: ClusterFlags,
}

#[derive(clap::Subcommand)]
enum Effect {
    /// An update or a patch gets 409 and has no effect
    Conflict(MatchFlags),
    /// A request gets 429, with DURATION as its Retry-After
    Throttle(TimedFault),
    /// A request gets 500 and has no effect
    ServerError(MatchFlags),
    /// A request waits for DURATION before it is served
    Delay(TimedFault),
    /// A write commits, and its client gets 504
    LostReply(MatchFlags),
    /// A watch ends, and can be resumed
    DroppedWatch(MatchFlags),
    /// A watch gets 410 in place of its next event, which the client never sees
    ExpiredWatch(MatchFlags),
    /// A watch delays one event, and all that follow it, by DURATION
    LaggingWatch(TimedFault),
    /// Print each fault, exhausted ones too, with how often it has matched and has been injected
    List {
        /// Print a JSON list
        #[arg(long)]
        json: bool,
    },
    /// Remove every fault, stop chaos, and release delayed requests and events. Fails if a fault never matched
    Clear,
}

#[derive(clap::Args)]
struct TimedFault {
    /// Real time, such as 200ms or 5s
    #[arg(value_parser = period)]
    duration: Duration,
    #[command(flatten)]
    matching: MatchFlags,
}

#[derive(clap::Args)]
struct MatchFlags {
    /// Only this user, or this program in a user agent; Coracle's own components match only if named
    #[arg(long)]
    client: Option<String>,
    /// Only these verbs, named as in an RBAC role
    #[arg(long, value_delimiter = ',')]
    verb: Vec<String>,
    /// Only this kind or resource, such as Pod, deployments.apps or pods/status
    #[arg(long)]
    kind: Option<String>,
    /// Only objects of this name
    #[arg(long)]
    name: Option<String>,
    /// Skip the matches before the K-th, counted from 1
    #[arg(long, value_name = "K")]
    nth: Option<u32>,
    /// Fire this many times [default: once, or without limit if --probability is given]
    #[arg(long, value_name = "N")]
    times: Option<u32>,
    /// Fire on each match with this probability, above 0 and at most 1
    #[arg(long, value_name = "P")]
    probability: Option<f64>,
    /// Decides which matches the probability picks
    #[arg(long, default_value_t = 0, requires = "probability")]
    seed: u64,
    /// Fire on every match until faults are cleared
    #[arg(long, conflicts_with_all = ["times", "probability"])]
    always: bool,
    /// Do not count it as a mistake if no request ever matches
    #[arg(long)]
    allow_unmatched: bool,
}

impl MatchFlags {
    fn apply_to(self, fault: Fault) -> Fault {
        let mut fault = self.verb.into_iter().fold(fault, Fault::verb).client(self.client.unwrap_or_default());
        fault = fault.kind(self.kind.unwrap_or_default()).name(self.name.unwrap_or_default());
        if let Some(nth) = self.nth {
            fault = fault.nth(nth);
        }
        if let Some(times) = self.times {
            fault = fault.times(times);
        }
        if let Some(probability) = self.probability {
            fault = fault.probability(probability, self.seed);
        }
        if self.allow_unmatched {
            fault = fault.allow_unmatched();
        }
        if self.always { fault.always() } else { fault }
    }
}

impl FaultCommand {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let controls = self.cluster.controls().await?;
        let fault = match self.effect {
            Effect::Conflict(matching) => matching.apply_to(Fault::conflict()),
            Effect::Throttle(TimedFault { duration, matching }) => matching.apply_to(Fault::throttle(duration)),
            Effect::ServerError(matching) => matching.apply_to(Fault::server_error()),
            Effect::Delay(TimedFault { duration, matching }) => matching.apply_to(Fault::delay(duration)),
            Effect::LostReply(matching) => matching.apply_to(Fault::lost_reply()),
            Effect::DroppedWatch(matching) => matching.apply_to(Fault::dropped_watch()),
            Effect::ExpiredWatch(matching) => matching.apply_to(Fault::expired_watch()),
            Effect::LaggingWatch(TimedFault { duration, matching }) => {
                matching.apply_to(Fault::lagging_watch(duration))
            }
            Effect::List { json: true } => {
                return print(Value::from_iter(controls.faults().await?.iter().map(as_json)));
            }
            Effect::List { json: false } => return print(table(&controls.faults().await?)),
            Effect::Clear => return Ok(controls.clear_faults().await?),
        };
        Ok(controls.inject(fault).await?)
    }
}

fn as_json(fault: &FaultStatus) -> Value {
    let FaultStatus { description, matched, injected, exhausted, chaos, .. } = fault;
    json!({
        "description": description, "matched": matched, "injected": injected, "exhausted": exhausted, "chaos": chaos,
    })
}

fn table(faults: &[FaultStatus]) -> String {
    let row = |fault: &FaultStatus| {
        let state = match (fault.exhausted, fault.chaos) {
            (true, _) => "exhausted",
            (false, true) => "chaos",
            (false, false) => "active",
        };
        format!("\n{:<7}  {:<8}  {state:<9}  {}", fault.matched, fault.injected, fault.description)
    };
    std::iter::once("MATCHED  INJECTED  STATE      FAULT".to_owned()).chain(faults.iter().map(row)).collect()
}

#[derive(clap::Args)]
pub(crate) struct Chaos {
    /// The seed of an earlier run [default: a new one]
    #[arg(long)]
    seed: Option<u64>,
    /// Print the seed as JSON too
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    cluster: ClusterFlags,
}

impl Chaos {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let seed = self.cluster.controls().await?.chaos(self.seed).await?;
        if self.json {
            writeln!(std::io::stdout(), "{}", json!({"seed": seed}))?;
        }
        Ok(())
    }
}
