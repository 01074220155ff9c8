//! The executable `coracle-controllers`. Its flags and its work are in `coracle_cli::programs::controllers`.

fn main() -> std::process::ExitCode {
    coracle_cli::programs::controllers::main()
}
