//! `coracle pod` and `coracle why`.

use coracle::{Containers, Controls, NodeVerdict, PodRule};
use serde_json::json;

use super::{Target, pair};

#[derive(clap::Args)]
pub(crate) struct Pod {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Subcommand)]
enum Action {
    /// End the containers' current run with an error
    Crash {
        #[command(flatten)]
        which: Which,
        /// How the run ends
        #[arg(long, default_value_t = 1, value_name = "CODE")]
        exit_code: u8,
    },
    /// End the containers' current run as OOMKilled
    Oom(Which),
    /// End the containers' current run with code 0
    Finish(Which),
    /// Make the containers ready from now on
    Ready(Which),
    /// Make the containers unready from now on
    Unready(Which),
    /// Script the containers of every pod that matches, now or later
    Rule(Script),
    /// Remove every rule. Fails if one never matched
    ClearRules,
}

#[derive(clap::Args)]
struct Name {
    /// NAME or NAMESPACE/NAME
    pod: String,
    /// The pod's namespace [default: default]
    #[arg(short, long)]
    namespace: Option<String>,
}

impl Name {
    fn whole(&self) -> String {
        self.namespace.as_ref().map_or_else(|| self.pod.clone(), |namespace| format!("{namespace}/{}", self.pod))
    }
}

#[derive(clap::Args)]
struct Which {
    #[command(flatten)]
    name: Name,
    /// One container [default: all the main ones]
    #[arg(short, long, value_name = "NAME")]
    container: Option<String>,
}

impl Which {
    fn of(self, controls: &Controls) -> Containers {
        controls.containers(&self.name.whole()).named(self.container.unwrap_or_default())
    }
}

#[derive(clap::Args)]
struct Script {
    /// run-for=30s, exit-code=1, ready=false, ready-after=10s, memory=300Mi, stop-after=10s, pull-error=TEXT
    #[arg(required = true, value_name = "SETTING=VALUE", value_parser = pair)]
    settings: Vec<(String, String)>,
    /// Only containers with this image. Without a tag, any version of it
    #[arg(long)]
    image: Option<String>,
    /// Only pods with these labels: app=db,tier!=test
    #[arg(short = 'l', long)]
    selector: Option<String>,
    /// Only containers of this name [default: the main ones]
    #[arg(short, long, value_name = "NAME")]
    container: Option<String>,
    /// Do not count it as a mistake if no container ever matches
    #[arg(long)]
    allow_unmatched: bool,
}

impl Script {
    fn rule(self) -> PodRule {
        let [image, labels, container] = [self.image, self.selector, self.container].map(Option::unwrap_or_default);
        let rule = PodRule::new().image(image).labels(labels).container(container);
        let rule = if self.allow_unmatched { rule.allow_unmatched() } else { rule };
        self.settings.into_iter().fold(rule, |rule, (setting, value)| rule.set(setting, value))
    }
}

impl Pod {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let controls = self.target.controls().await?;
        Ok(match self.action {
            Action::Crash { which, exit_code } => which.of(&controls).exit(exit_code).await,
            Action::Oom(which) => which.of(&controls).run_out_of_memory().await,
            Action::Finish(which) => which.of(&controls).finish().await,
            Action::Ready(which) => which.of(&controls).set_ready(true).await,
            Action::Unready(which) => which.of(&controls).set_ready(false).await,
            Action::Rule(script) => controls.add_pod_rule(script.rule()).await,
            Action::ClearRules => controls.clear_pod_rules().await,
        }?)
    }
}

#[derive(clap::Args)]
pub(crate) struct Why {
    #[command(flatten)]
    name: Name,
    /// Print JSON in place of the table
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

impl Why {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let why = self.target.controls().await?.why(&self.name.whole()).await?;
        if !self.json {
            return super::print(why);
        }
        let row = |it: &NodeVerdict| json!({"node": it.node, "score": it.score(), "refusals": it.refusals, "scores": it.scores});
        let nodes: Vec<_> = why.nodes.iter().map(row).collect();
        super::print(json!({"node": why.node, "summary": why.summary, "nodes": nodes}))
    }
}
