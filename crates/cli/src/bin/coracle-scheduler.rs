//! The executable `coracle-scheduler`. Its flags and its work are in `coracle_cli::programs::scheduler`.

fn main() -> std::process::ExitCode {
    coracle_cli::programs::scheduler::main()
}
