//! `coracle envtest`, which lets controller-runtime's envtest run Coracle.
//!
//! envtest starts programs named `etcd` and `kube-apiserver` from a folder. The command puts links to this program there,
//! and the program acts as whichever of the two it was started as.

mod apiserver;
mod compatibility;
mod etcd;
mod go_flags;

use std::ffi::OsStr;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::ExitCode;
use std::{env, fs};

use anyhow::{Context, ensure};
use coracle_api::Version;

use self::go_flags::Flag;

const ETCD: &str = "etcd";
const APISERVER: &str = "kube-apiserver";
/// The flag that chooses a version, and the file beside the programs that gives the flag's default.
const VERSION: &str = "kubernetes-version";
const VERSION_VARIABLE: &str = "CORACLE_KUBERNETES_VERSION";

#[derive(clap::Args)]
pub(crate) struct Envtest {
    /// The folder to fill, which is made if it is missing
    dir: PathBuf,
    /// The version of Kubernetes that the folder's programs follow
    #[arg(long, default_value_t = Version::DEFAULT, value_name = "VERSION")]
    kubernetes_version: Version,
}

impl Envtest {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let dir = std::path::absolute(&self.dir)?;
        let executable = env::current_exe()?;
        fs::create_dir_all(&dir).with_context(|| format!("cannot make the folder {}", dir.display()))?;
        let links = [ETCD, APISERVER].map(|name| dir.join(name));
        for link in &links {
            ensure!(link.is_symlink() || !link.exists(), "{} is another program: choose a new folder", link.display());
        }
        for link in &links {
            let created = tempfile::Builder::new().make_in(&dir, |path| symlink(&executable, path));
            created
                .and_then(|temporary| Ok(temporary.persist(link)?))
                .with_context(|| format!("cannot write {}", link.display()))?;
        }
        let write_version = || {
            let temporary =
                tempfile::Builder::new().make_in(&dir, |path| fs::write(path, self.kubernetes_version.release()))?;
            anyhow::Ok(temporary.persist(dir.join(VERSION))?)
        };
        write_version().with_context(|| format!("cannot write {}", dir.join(VERSION).display()))?;
        // Some suites run kubectl, which envtest looks for in the same folder.
        let path = env::var_os("PATH").unwrap_or_default();
        let link = dir.join("kubectl");
        let kubectl = env::split_paths(&path).map(|dir| dir.join("kubectl")).find(|file| file.is_file());
        if let Some(kubectl) = kubectl.filter(|_| link.symlink_metadata().is_err()) {
            symlink(kubectl.canonicalize()?, &link).with_context(|| format!("cannot write {}", link.display()))?;
        }
        println!("{}", dir.display());
        Ok(())
    }
}

/// Runs as `etcd` or `kube-apiserver`, if this program was started by that name, or with it as the first argument.
/// The scripts in a release's envtest archive use the argument, because sh cannot choose a program's name.
pub(crate) fn run_as_envtest_program() -> Option<ExitCode> {
    let mut arguments = env::args_os().map(|each| each.to_string_lossy().into_owned());
    let stand_in = |word: &OsStr| [ETCD, APISERVER].into_iter().find(|name| word == *name);
    let program = PathBuf::from(arguments.next()?);
    let name = stand_in(program.file_name()?).or_else(|| stand_in(arguments.next()?.as_ref()))?;
    let mut flags = go_flags::parse(arguments);
    let version = env::var(VERSION_VARIABLE).or_else(|_| fs::read_to_string(program.with_file_name(VERSION)));
    if let (APISERVER, Ok(version)) = (name, version) {
        flags.insert(0, Flag { name: VERSION.to_owned(), value: Some(version.trim().to_owned()) });
    }
    if flags.iter().any(|flag| ["help", "h", "version"].contains(&flag.name.as_str())) {
        if name == APISERVER {
            let version = go_flags::last_value(&flags, VERSION).and_then(|text| text.parse().ok());
            println!("Kubernetes {}", version.unwrap_or(Version::DEFAULT).release());
        }
        println!("Coracle {}, standing in for {name}. See `coracle envtest --help`.", env!("CARGO_PKG_VERSION"));
        return Some(ExitCode::SUCCESS);
    }
    Some(crate::process::run(async |shutdown| match name {
        ETCD => etcd::run(flags, shutdown).await,
        _ => apiserver::run(flags, shutdown).await,
    }))
}
