//! The executable `coracle-apiserver`. Its flags and its work are in `coracle_cli::programs::apiserver`.

fn main() -> std::process::ExitCode {
    coracle_cli::programs::apiserver::main()
}
