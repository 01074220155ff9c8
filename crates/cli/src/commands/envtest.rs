//! `coracle envtest`, and this program under the names by which controller-runtime's envtest starts it.

mod apiserver;
mod etcd;
mod support;

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, fmt, fs};

use anyhow::{Context, ensure};

const ETCD: &str = "etcd";
const APISERVER: &str = "kube-apiserver";

#[derive(clap::Args)]
pub(crate) struct Envtest {
    /// The folder to fill, which is made if it is missing
    dir: PathBuf,
}

impl Envtest {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let (dir, own) = (std::path::absolute(&self.dir)?, env::current_exe()?);
        fs::create_dir_all(&dir).with_context(|| format!("cannot make the folder {}", dir.display()))?;
        let links = [ETCD, APISERVER].map(|name| dir.join(name));
        for link in &links {
            ensure!(link.is_symlink() || !link.exists(), "{} is another program: choose a new folder", link.display());
        }
        for link in &links {
            let made = tempfile::Builder::new().make_in(&dir, |path| symlink(&own, path));
            made.and_then(|made| Ok(made.persist(link)?))
                .with_context(|| format!("cannot write {}", link.display()))?;
        }
        // Some suites run kubectl, which envtest looks for in the same folder.
        let (path, link) = (env::var_os("PATH").unwrap_or_default(), dir.join("kubectl"));
        let kubectl = env::split_paths(&path).map(|dir| dir.join("kubectl")).find(|file| file.is_file());
        if let Some(kubectl) = kubectl.filter(|_| link.symlink_metadata().is_err()) {
            symlink(kubectl.canonicalize()?, &link).with_context(|| format!("cannot write {}", link.display()))?;
        }
        println!("{}", dir.display());
        Ok(())
    }
}

/// Runs as `etcd` or `kube-apiserver`, if that is the name by which this program was started.
pub(crate) fn stand_in() -> Option<ExitCode> {
    let mut arguments = env::args_os().map(|each| each.to_string_lossy().into_owned());
    let program = arguments.next()?;
    let name = Path::new(&program).file_name()?.to_str().filter(|name| [ETCD, APISERVER].contains(name))?;
    let flags = flags(arguments);
    if flags.iter().any(|flag| ["help", "h", "version"].contains(&flag.name.as_str())) {
        println!("Coracle {}, standing in for {name}. See `coracle envtest --help`.", env!("CARGO_PKG_VERSION"));
        return Some(ExitCode::SUCCESS);
    }
    Some(crate::process::run(async |shutdown| match name {
        ETCD => etcd::run(flags, shutdown).await,
        _ => apiserver::run(flags, shutdown).await,
    }))
}

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
struct Flag {
    name: String,
    value: Option<String>,
}

impl fmt::Display for Flag {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "--{}", self.name)?;
        self.value.iter().try_for_each(|value| write!(out, "={value}"))
    }
}

/// Reads `--name=value`, `--name value` and `--name`, without knowing the names.
fn flags(arguments: impl Iterator<Item = String>) -> Vec<Flag> {
    let (mut arguments, mut flags) = (arguments.peekable(), Vec::new());
    while let Some(argument) = arguments.next() {
        let argument = argument.trim_start_matches('-');
        flags.push(match argument.split_once('=') {
            Some((name, value)) => Flag { name: name.to_owned(), value: Some(value.to_owned()) },
            None => Flag { name: argument.to_owned(), value: arguments.next_if(|next| !next.starts_with('-')) },
        });
    }
    flags
}

/// As in Go's programs, the last of a repeated flag counts.
fn last_value<'a>(flags: &'a [Flag], name: &str) -> Option<&'a str> {
    flags.iter().rfind(|flag| flag.name == name)?.value.as_deref()
}
