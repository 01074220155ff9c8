//! `coracle fault` and `coracle chaos`.

use std::io::Write;
use std::time::Duration;

use coracle::Fault;
use coracle_flags::period;

use super::Target;

#[derive(clap::Args)]
pub(crate) struct Inject {
    #[command(subcommand)]
    effect: Effect,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Subcommand)]
enum Effect {
    /// An update or a patch gets 409 and is not made
    Conflict(Scope),
    /// A request gets 429, with DURATION as its Retry-After
    Throttle(Timed),
    /// A request gets 500 and has no effect
    ServerError(Scope),
    /// A request waits for DURATION before it is served
    Delay(Timed),
    /// A write commits, and its client gets 504
    LostReply(Scope),
    /// A watch ends, and can be resumed
    DroppedWatch(Scope),
    /// A watch gets 410 in place of its next event, which the client never sees
    ExpiredWatch(Scope),
    /// A watch holds an event, and those behind it, for DURATION
    LaggingWatch(Timed),
    /// Remove every fault, stop chaos, and let go of whatever is held back. Fails if a fault never matched
    Clear,
}

#[derive(clap::Args)]
struct Timed {
    /// Real time, such as 200ms or 5s
    #[arg(value_parser = period)]
    duration: Duration,
    #[command(flatten)]
    scope: Scope,
}

#[derive(clap::Args)]
struct Scope {
    /// Only this user, or this program in a user agent; Coracle's components are spared unless named
    #[arg(long)]
    client: Option<String>,
    /// Only these verbs, named as in a role
    #[arg(long, value_delimiter = ',')]
    verb: Vec<String>,
    /// Only this kind or resource, such as Pod, deployments.apps or pods/status
    #[arg(long)]
    kind: Option<String>,
    /// Only objects of this name
    #[arg(long)]
    name: Option<String>,
    /// Strike this many times [default: once, or without end given a probability]
    #[arg(long, value_name = "N")]
    times: Option<u32>,
    /// Strike each match with this chance, above 0 and at most 1
    #[arg(long, value_name = "P")]
    probability: Option<f64>,
    /// Decides which matches the probability picks
    #[arg(long, default_value_t = 0, requires = "probability")]
    seed: u64,
    /// Strike every match until faults are cleared
    #[arg(long, conflicts_with_all = ["times", "probability"])]
    always: bool,
    /// Do not count it as a mistake if no request ever matches
    #[arg(long)]
    allow_unmatched: bool,
}

impl Scope {
    fn narrow(self, fault: Fault) -> Fault {
        let mut fault = self.verb.into_iter().fold(fault, Fault::verb).client(self.client.unwrap_or_default());
        fault = fault.kind(self.kind.unwrap_or_default()).name(self.name.unwrap_or_default());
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

impl Inject {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let controls = self.target.controls().await?;
        let fault = match self.effect {
            Effect::Conflict(scope) => scope.narrow(Fault::conflict()),
            Effect::Throttle(Timed { duration, scope }) => scope.narrow(Fault::throttle(duration)),
            Effect::ServerError(scope) => scope.narrow(Fault::server_error()),
            Effect::Delay(Timed { duration, scope }) => scope.narrow(Fault::delay(duration)),
            Effect::LostReply(scope) => scope.narrow(Fault::lost_reply()),
            Effect::DroppedWatch(scope) => scope.narrow(Fault::dropped_watch()),
            Effect::ExpiredWatch(scope) => scope.narrow(Fault::expired_watch()),
            Effect::LaggingWatch(Timed { duration, scope }) => scope.narrow(Fault::lagging_watch(duration)),
            Effect::Clear => return Ok(controls.clear_faults().await?),
        };
        Ok(controls.inject(fault).await?)
    }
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
    target: Target,
}

impl Chaos {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let seed = self.target.controls().await?.chaos(self.seed).await?;
        if self.json {
            writeln!(std::io::stdout(), "{}", serde_json::json!({"seed": seed}))?;
        }
        Ok(())
    }
}
