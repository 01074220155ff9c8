//! Makes the files of a release, for the system that it runs on. `docs/releasing.md` lists them.
//!
//! The program is compiled once, by maturin, for the wheel. The two archives get the program from that wheel.

mod envtest;
mod index;
mod tarball;
mod wheel;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};

use self::index::DownloadUrl;
use self::tarball::Tarball;
use crate::workspace;

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Each shell, with the file name under which it looks for a command's completions.
const COMPLETIONS: [(&str, &str); 3] = [("bash", "coracle.bash"), ("fish", "coracle.fish"), ("zsh", "_coracle")];

/// Replaces `target/dist` with a new release. With a `prebuilt` program, nothing is compiled.
pub(crate) fn build(prebuilt: Option<&Path>) -> Result<()> {
    let url = DownloadUrl::from_env()?;
    let platform = platform()?;
    let target_dir = workspace::target_dir()?;
    fs::create_dir_all(&target_dir)?;
    let scratch = tempfile::tempdir_in(&target_dir)?;
    let staged = scratch.path().join("dist");

    let wheel = wheel::build(prebuilt, &target_dir, scratch.path(), &staged)?;
    let program = wheel::extract_program(&wheel, scratch.path())?;
    write_archive(&program, &platform, &staged)?;
    envtest::write_archives(&program, &platform, &staged)?;
    index::write(&staged, &url)?;

    let dist = target_dir.join("dist");
    if dist.exists() {
        fs::remove_dir_all(&dist).with_context(|| format!("cannot remove {}", dist.display()))?;
    }
    fs::rename(&staged, &dist)?;
    print_files(&dist)
}

/// Writes the files that describe a whole release again, after `target/dist` has got those of other systems.
pub(crate) fn reindex() -> Result<()> {
    let dist = workspace::target_dir()?.join("dist");
    index::write(&dist, &DownloadUrl::from_env()?)?;
    print_files(&dist)
}

/// Returns this system under Go's names, such as `linux-amd64`. Kubernetes' own downloads use those.
fn platform() -> Result<String> {
    let os = match std::env::consts::OS {
        "linux" => "linux",
        "macos" => "darwin",
        other => bail!("there is no release for {other}"),
    };
    let arch = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => bail!("there is no release for {other}"),
    };
    Ok(format!("{os}-{arch}"))
}

fn write_archive(program: &Path, platform: &str, dist: &Path) -> Result<()> {
    let name = format!("coracle-{VERSION}-{platform}");
    let mut tarball = Tarball::create(&dist.join(format!("{name}.tar.gz")), &name)?;
    tarball.add_program("coracle", &fs::read(program)?)?;
    for (shell, file) in COMPLETIONS {
        let script = output_of(Command::new(program).args(["completion", shell]))?;
        tarball.add_file(&format!("completions/{file}"), script.as_bytes())?;
    }
    for file in ["CHANGELOG.md", "README.md"] {
        tarball.add_file(file, &fs::read(workspace::root().join(file))?)?;
    }
    tarball.finish()
}

fn print_files(dist: &Path) -> Result<()> {
    files_in(dist)?.iter().for_each(|file| println!("{}", file.display()));
    Ok(())
}

/// Lists a folder, in order of name.
fn files_in(dir: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(dir).with_context(|| format!("cannot read {}", dir.display()))?;
    let mut files = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    files.sort();
    Ok(files)
}

/// Runs a command that must succeed, and returns its standard output.
fn output_of(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_owned();
    let output = command.stderr(Stdio::inherit()).output().with_context(|| format!("cannot run {program:?}"))?;
    ensure!(output.status.success(), "{program:?} failed ({})", output.status);
    Ok(String::from_utf8(output.stdout)?)
}
