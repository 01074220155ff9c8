//! Tasks for Coracle's developers, run as `cargo xtask TASK`.

mod codegen;
mod dist;
mod tidy;
mod workspace;

use std::process::ExitCode;

const USAGE: &str = "\
usage: cargo xtask TASK

  codegen               Generate crates/proto/src/generated from proto/
  codegen --check       Fail if the generated code is out of date
  dist                  Build a release for this system in target/dist: see docs/releasing.md
  dist --program PATH   The same, from a `coracle` that is already built
  dist --reindex        Write the checksums, the envtest index and the install script again, for the files in target/dist
  tidy                  Check the layering rules of docs/architecture.md";

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let result = match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["codegen"] => codegen::write(),
        ["codegen", "--check"] => codegen::check(),
        ["dist"] => dist::build(None),
        ["dist", "--program", path] => dist::build(Some(path.as_ref())),
        ["dist", "--reindex"] => dist::reindex(),
        ["tidy"] => tidy::check(),
        ["--help" | "-h"] => {
            println!("{USAGE}");
            Ok(())
        }
        _ => Err(anyhow::anyhow!("unknown task\n\n{USAGE}")),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
