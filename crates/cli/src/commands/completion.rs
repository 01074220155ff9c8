//! `coracle completion`, which prints a shell's completion script.

use std::io::Write;

use clap::{Arg, ArgAction, Command};
use clap_complete::Shell;

#[derive(clap::Args)]
pub(crate) struct Completion {
    /// The shell that will load the script
    shell: Shell,
}

impl Completion {
    pub(crate) async fn run(self, program: Command) -> anyhow::Result<()> {
        // clap would offer the hidden subcommands too, which are for the test kits alone.
        let visible = program.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
        let version = Arg::new("version").short('V').long("version").action(ArgAction::SetTrue).help("Print version");
        let mut program = Command::new("coracle").arg(version).subcommands(visible);
        // clap panics if a write fails, as it does on a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut program, "coracle", &mut script);
        Ok(std::io::stdout().write_all(&script)?)
    }
}
