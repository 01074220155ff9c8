//! The executable `coracle-node-controller`. Its flags and its work are in `coracle_cli::programs::node_controller`.

fn main() -> std::process::ExitCode {
    coracle_cli::programs::node_controller::main()
}
