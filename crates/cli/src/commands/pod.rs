//! `coracle pod`, which controls simulated containers, and `coracle why`, which explains a pod's scheduling.

use coracle::{Containers, Controls, NodeVerdict, PodRule};
use serde_json::json;

use super::flags::{ClusterFlags, parse_key_value};
use super::output::print;

#[derive(clap::Args)]
pub(crate) struct Pod {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    cluster: ClusterFlags,
}

#[derive(clap::Subcommand)]
enum Action {
    /// End the containers' current run with an error
    Crash {
        #[command(flatten)]
        selection: ContainerSelection,
        /// The run's exit code
        #[arg(long, default_value_t = 1, value_name = "CODE")]
        exit_code: u8,
    },
    /// End the containers' current run as OOMKilled
    Oom(ContainerSelection),
    /// End the containers' current run with code 0
    Finish(ContainerSelection),
    /// Make the containers ready from now on
    Ready(ContainerSelection),
    /// Make the containers unready from now on
    Unready(ContainerSelection),
    /// Script the containers of every pod that matches, now or later
    Rule(RuleFlags),
    /// Remove every rule. Fails if one never matched
    ClearRules,
}

#[derive(clap::Args)]
struct PodName {
    /// NAME, pod/NAME or NAMESPACE/NAME
    pod: String,
    /// The pod's namespace [default: the context's]
    #[arg(short, long)]
    namespace: Option<String>,
}

impl PodName {
    fn qualified(&self) -> String {
        self.namespace.as_ref().map_or_else(|| self.pod.clone(), |namespace| format!("{} -n {namespace}", self.pod))
    }
}

#[derive(clap::Args)]
struct ContainerSelection {
    #[command(flatten)]
    name: PodName,
    /// One container [default: all the main ones]
    #[arg(short, long, value_name = "NAME")]
    container: Option<String>,
}

impl ContainerSelection {
    fn containers(self, controls: &Controls) -> Containers {
        controls.containers(&self.name.qualified()).named(self.container.unwrap_or_default())
    }
}

#[derive(clap::Args)]
struct RuleFlags {
    /// run-for=30s, exit-code=1, ready=false, ready-after=10s, stop-after=10s, cpu=250m, memory=300Mi, log=TEXT,
    /// pull-error=TEXT, assume-secrets=NAME,NAME, assume-configmaps=NAME,NAME, exec-command=PATTERN, exec-stdout=TEXT,
    /// exec-stderr=TEXT, exec-exit-code=1
    #[arg(required = true, value_name = "SETTING=VALUE", value_parser = parse_key_value)]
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

impl RuleFlags {
    fn into_rule(self) -> PodRule {
        let [image, labels, container] = [self.image, self.selector, self.container].map(Option::unwrap_or_default);
        let rule = PodRule::new().image(image).labels(labels).container(container);
        let rule = if self.allow_unmatched { rule.allow_unmatched() } else { rule };
        self.settings.into_iter().fold(rule, |rule, (setting, value)| rule.set(setting, value))
    }
}

impl Pod {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let controls = self.cluster.controls().await?;
        Ok(match self.action {
            Action::Crash { selection, exit_code } => selection.containers(&controls).exit(exit_code).await,
            Action::Oom(selection) => selection.containers(&controls).run_out_of_memory().await,
            Action::Finish(selection) => selection.containers(&controls).finish().await,
            Action::Ready(selection) => selection.containers(&controls).set_ready(true).await,
            Action::Unready(selection) => selection.containers(&controls).set_ready(false).await,
            Action::Rule(flags) => controls.add_pod_rule(flags.into_rule()).await,
            Action::ClearRules => controls.clear_pod_rules().await,
        }?)
    }
}

#[derive(clap::Args)]
pub(crate) struct Why {
    #[command(flatten)]
    name: PodName,
    /// Print JSON in place of the table
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    cluster: ClusterFlags,
}

impl Why {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let why = self.cluster.controls().await?.why(&self.name.qualified()).await?;
        if !self.json {
            return print(why);
        }
        let row = |verdict: &NodeVerdict| json!({"node": verdict.node, "score": verdict.score(), "refusals": verdict.refusals, "scores": verdict.scores});
        let nodes: Vec<_> = why.nodes.iter().map(row).collect();
        print(json!({"node": why.node, "summary": why.summary, "nodes": nodes}))
    }
}
