//! Builds the Python wheel with maturin, which also checks that the program needs no newer glibc than the wheel's tag.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::{VERSION, files_in, output_of};
use crate::workspace;

const MATURIN: &str = "maturin==1.16.0";
/// zig has the symbols of every glibc, so it can link against an older one than this machine's.
const ZIG: &str = "ziglang==0.17.1";
/// glibc 2.17 is the oldest that Rust supports. It is that of RHEL 7.
const MANYLINUX: &str = "manylinux_2_17";
/// Answers maturin's `cargo rustc` with a report of a finished build, and leaves every other command to Cargo.
const PREBUILT_CARGO: &str = r#"#!/bin/sh
[ "$1" = rustc ] || exec "$REAL_CARGO" "$@"
printf '%s\n' "$BUILD_REPORT"
"#;

/// Writes the wheel into the new folder `out`, and returns its path.
pub(super) fn build(prebuilt: Option<&Path>, target_dir: &Path, scratch: &Path, out: &Path) -> Result<PathBuf> {
    let mut maturin = Command::new("maturin");
    maturin.args(["build", "--locked", "--auditwheel=check", "--out"]).arg(out);
    maturin.current_dir(workspace::root().join("python")).env("CARGO_TARGET_DIR", target_dir);
    let mut tools = vec![MATURIN];
    if let Some(program) = prebuilt {
        skip_compiling(&mut maturin, program, scratch)?;
    } else {
        maturin.args(["--profile=fast", "--strip"]);
        if cfg!(target_os = "linux") {
            maturin.args(["--zig", "--compatibility", MANYLINUX]);
            tools.push(ZIG);
        }
    }
    maturin.env("PATH", install_tools(&target_dir.join("dist-tools"), &tools)?);
    output_of(&mut maturin)?;
    files_in(out)?.pop().context("maturin wrote no wheel")
}

/// Unpacks the wheel in `scratch`, and returns the path of its program.
pub(super) fn extract_program(wheel: &Path, scratch: &Path) -> Result<PathBuf> {
    let unpacked = scratch.join("wheel");
    output_of(Command::new("python3").args(["-m", "zipfile", "--extract"]).arg(wheel).arg(&unpacked))?;
    let data = files_in(&unpacked)?.into_iter().find(|dir| dir.extension().is_some_and(|suffix| suffix == "data"));
    let program = data.context("the wheel has no program")?.join("scripts/coracle");
    fs::set_permissions(&program, Permissions::from_mode(0o755)).context("the wheel has no program")?;
    Ok(program)
}

/// Installs Python packages into a virtual environment, and returns a `PATH` that begins with their programs.
fn install_tools(venv: &Path, packages: &[&str]) -> Result<OsString> {
    let programs = venv.join("bin");
    if !programs.join("python3").exists() {
        output_of(Command::new("python3").args(["-m", "venv", "--without-pip"]).arg(venv))?;
    }
    let mut pip = Command::new("python3");
    pip.args(["-m", "pip", "--disable-pip-version-check", "--python"]).arg(programs.join("python3"));
    output_of(pip.args(["install", "--quiet", "--no-compile"]).args(packages))
        .with_context(|| format!("cannot install {}, which needs pip 22.3", packages.join(" and ")))?;
    let path = std::env::var_os("PATH").unwrap_or_default();
    Ok(std::env::join_paths([programs].into_iter().chain(std::env::split_paths(&path)))?)
}

/// Makes maturin take `program`. It has no option for that: it packs whatever Cargo reports as built.
fn skip_compiling(maturin: &mut Command, program: &Path, scratch: &Path) -> Result<()> {
    // maturin moves the file while it works, so it gets a copy.
    let copy = scratch.join("coracle");
    fs::copy(program, &copy).with_context(|| format!("cannot read {}", program.display()))?;
    let printed = output_of(Command::new(&copy).arg("--version"))?;
    ensure!(printed.trim() == format!("coracle {VERSION}"), "{} is not coracle {VERSION}", program.display());

    let package = workspace::packages()?.into_iter().find(|package| package.name == "coracle-cli");
    let package = package.context("the workspace has no coracle-cli")?;
    let report = json!({
        "reason": "compiler-artifact",
        "package_id": package.id,
        "target": {"name": "coracle", "kind": ["bin"], "crate_types": ["bin"], "src_path": ""},
        "profile": {"opt_level": "0", "debug_assertions": false, "overflow_checks": false, "test": false},
        "features": [],
        "filenames": [copy],
        "fresh": true,
    });
    let cargo = scratch.join("cargo");
    fs::write(&cargo, PREBUILT_CARGO)?;
    fs::set_permissions(&cargo, Permissions::from_mode(0o755))?;
    maturin.env("CARGO", cargo).env("REAL_CARGO", env!("CARGO")).env("BUILD_REPORT", report.to_string());
    Ok(())
}
