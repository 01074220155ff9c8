//! The executable `coracle-agent`. Its flags and its work are in `coracle_cli::programs::agent`.

fn main() -> std::process::ExitCode {
    coracle_cli::programs::agent::main()
}
