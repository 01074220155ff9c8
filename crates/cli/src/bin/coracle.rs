//! The executable `coracle`. Its flags and its work are in `coracle_cli::programs::coracle`.

fn main() -> std::process::ExitCode {
    coracle_cli::programs::coracle::main()
}
