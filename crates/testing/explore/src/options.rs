//! The flags of `coracle explore`, apart from those of the cluster.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use coracle_exec::Gate;

use crate::baseline::IgnoreRule;
use crate::trial::{Pattern, Replay};

/// What to explore, for how long, and where to report.
#[derive(Clone, Debug, clap::Args)]
#[command(about = None, long_about = None)]
pub struct Options {
    /// What a user does, in order: a file to apply, a folder of such files, delete:KIND/NAME, advance:DURATION,
    /// fail-node:NAME or restore-node:NAME
    #[arg(required = true, value_name = "STEP")]
    pub(crate) steps: Vec<String>,
    /// The shell command that runs the controller. It gets KUBECONFIG [default: the pod of -f whose image --exec maps]
    #[arg(long, value_name = "COMMAND")]
    pub(crate) controller: Option<String>,
    #[arg(skip)]
    pub(crate) pod_controller: Option<PodController>,
    /// Apply this file, folder or kustomization, or - for standard input, before the controller starts; may be repeated
    #[arg(long, short = 'f', value_name = "PATH")]
    pub(crate) manifests: Vec<PathBuf>,
    /// Run the controller as this ServiceAccount, with the roles that -f binds to it, and not as an administrator. Of
    /// several pods that --exec runs, the one with this ServiceAccount is the controller
    #[arg(long, value_name = "[NAMESPACE/]NAME")]
    pub(crate) service_account: Option<String>,
    /// Stop after this long, and list the trials that were not reached
    #[arg(long, default_value = "10m", value_parser = coracle_flags::period, value_name = "DURATION")]
    pub(crate) budget: Duration,
    /// How long a difference must last to be a finding. Keep it above the controller's longest back-off
    #[arg(long, default_value = "63s", value_parser = coracle_flags::period, value_name = "DURATION")]
    pub(crate) patience: Duration,
    /// How long nothing must change for the controller to count as at rest
    #[arg(long, default_value = "1500ms", value_parser = coracle_flags::period, value_name = "DURATION")]
    pub(crate) quiet: Duration,
    /// The most trials that run at once [default: as many as fit in half of the free memory, up to 96]
    #[arg(long, short = 'j', value_parser = clap::value_parser!(u16).range(1..), value_name = "N")]
    pub(crate) jobs: Option<u16>,
    /// Try only these patterns
    #[arg(long, value_delimiter = ',', value_name = "PATTERN")]
    pub(crate) only: Vec<Pattern>,
    /// Do not try these patterns
    #[arg(long, value_delimiter = ',', value_name = "PATTERN", hide_possible_values = true)]
    pub(crate) skip: Vec<Pattern>,
    /// Do not compare these objects or this field, such as Widget:status.attempts; may be repeated
    #[arg(long, value_name = "KIND[/NAME][:FIELD]")]
    pub(crate) ignore: Vec<IgnoreRule>,
    /// Run only the trial that a finding names
    #[arg(long, value_name = "STRING")]
    pub(crate) replay: Option<Replay>,
    /// Afterwards, bring about the first finding again, and leave its cluster up for kubectl until Ctrl-C
    #[arg(long)]
    pub(crate) keep: bool,
    /// Write the result to this file as JSON
    #[arg(long, value_name = "FILE")]
    pub(crate) report: Option<PathBuf>,
    /// Write the result to this file as one HTML page, with each finding's timeline
    #[arg(long, value_name = "FILE")]
    pub(crate) html: Option<PathBuf>,
    /// Write the result to this file as JUnit XML, with a test case for each trial
    #[arg(long, value_name = "FILE")]
    pub(crate) junit: Option<PathBuf>,
    /// Set by the coordinator: this process is a worker, and reads its job from standard input
    #[arg(long, hide = true)]
    pub worker: bool,
    /// Set by the coordinator: this worker needs a network namespace of its own
    #[arg(long, hide = true)]
    pub isolated: bool,
}

/// A controller that runs in a pod, through `--exec`.
#[derive(Clone, Debug)]
pub(crate) struct PodController {
    pub(crate) gate: Arc<Gate>,
    /// The values of `--exec`.
    pub(crate) mappings: Vec<String>,
}

impl Options {
    /// Unless `--controller` is given, takes a pod that these values of `--exec` map for the controller. Returns the gate
    /// that the cluster must then put in front of its programs.
    pub fn find_controller_in_pods(&mut self, mappings: &[String]) -> Option<Arc<Gate>> {
        let in_pod =
            self.controller.is_none().then(|| PodController { gate: Arc::default(), mappings: mappings.to_vec() });
        self.pod_controller = in_pod;
        self.pod_controller.as_ref().map(|controller| controller.gate.clone())
    }

    /// Whether `--only` and `--skip` allow this pattern.
    pub(crate) fn tries(&self, pattern: Pattern) -> bool {
        (self.only.is_empty() || self.only.contains(&pattern)) && !self.skip.contains(&pattern)
    }
}
