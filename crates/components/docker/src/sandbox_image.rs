//! This program as an image, which sandboxes and the node's container run. It needs no registry.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use bollard::models::{ContainerCreateBody, ContainerInspectResponse, HostConfig};
use bollard::query_parameters::CreateImageOptions;
use futures::TryStreamExt;

use crate::engine::{Engine, Labels, found, plain, short_digest};
use crate::tasks;

/// Not the cluster's usual label, because containers inherit an image's labels.
pub(crate) const IMAGE_OF: &str = "coracle.dev/sandbox-image-of";
const EXECUTABLE: &str = "/proc/self/exe";

/// The agents of one process need one image between them.
static IMPORTING: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

pub(crate) struct Program {
    /// The image's id.
    pub(crate) image: String,
    command: Vec<String>,
    environment: Vec<String>,
}

/// The container that this process runs in, if it is one of this engine's.
pub(crate) async fn own_container(engine: &Engine) -> anyhow::Result<Option<ContainerInspectResponse>> {
    let mounts = std::fs::read_to_string("/proc/self/mountinfo").unwrap_or_default();
    let id = mounts.lines().find_map(|line| line.split_once("/hostname /etc/hostname ")?.0.rsplit('/').next());
    let Some(id) = id.filter(|id| id.len() == 64) else { return Ok(None) };
    found(engine.api.inspect_container(id, None).await)
}

impl Program {
    pub(crate) async fn find(engine: &Engine, own: Option<&ContainerInspectResponse>) -> anyhow::Result<Self> {
        if !tasks::is_this_program() {
            return Self::import(engine, installed_program()?).await.context("cannot make the sandbox image");
        }
        let path = std::env::current_exe()?;
        let is_in_image = |own: &&ContainerInspectResponse| {
            !own.mounts.iter().flatten().filter_map(|mount| mount.destination.as_ref()).any(|at| path.starts_with(at))
        };
        match own.filter(is_in_image).and_then(|own| own.image.clone()) {
            Some(image) => Ok(Self { image, command: vec![path.display().to_string()], environment: Vec::new() }),
            None => Self::import(engine, EXECUTABLE.into()).await.context("cannot make the sandbox image"),
        }
    }

    async fn import(engine: &Engine, executable: PathBuf) -> anyhow::Result<Self> {
        let (file, libraries) = (std::fs::metadata(&executable)?, libraries()?);
        let fingerprint = short_digest(format!("{:?}", (file.size(), file.modified()?, &libraries)).as_bytes());
        let name = format!("coracle-sandbox:{}-{fingerprint}", engine.cluster);
        let paths = libraries.iter().map(|path| path.display().to_string());
        let (mut command, preloaded): (Vec<_>, Vec<_>) = paths.partition(|path| is_loader(path));
        command.push("/coracle".to_owned());

        let _turn = IMPORTING.lock().await;
        if found(engine.api.inspect_image(&name).await)?.is_none() {
            let archive = tokio::task::spawn_blocking(move || archive(&executable, &libraries)).await??;
            let options = CreateImageOptions {
                from_src: Some("-".to_owned()),
                repo: Some(name.clone()),
                changes: vec![format!("LABEL {IMAGE_OF}={}", engine.cluster)],
                ..Default::default()
            };
            let progress = engine.api.create_image(Some(options), Some(bollard::body_full(archive.into())), None);
            progress.try_for_each(|_| std::future::ready(Ok(()))).await.map_err(plain)?;
        }
        // Loading each library by its path spares the image the links and the cache by which names are found.
        Ok(Self { image: name, command, environment: vec![format!("LD_PRELOAD={}", preloaded.join(":"))] })
    }

    pub(crate) fn command(&self, task: &[&str]) -> Vec<String> {
        let task = [tasks::MARK].into_iter().chain(task.iter().copied()).map(str::to_owned);
        self.command.iter().cloned().chain(task).collect()
    }

    /// A container that runs `task` with these capabilities alone.
    pub(crate) fn container(
        &self,
        task: &[&str],
        labels: Labels,
        may: &[&str],
        host: HostConfig,
    ) -> ContainerCreateBody {
        ContainerCreateBody {
            image: Some(self.image.clone()),
            entrypoint: Some(self.command(task)),
            env: Some(self.environment.clone()),
            user: Some("0:0".to_owned()),
            labels: Some(labels),
            stop_signal: Some("SIGKILL".to_owned()),
            host_config: Some(HostConfig {
                cap_drop: Some(vec!["ALL".to_owned()]),
                cap_add: Some(may.iter().map(|&capability| capability.to_owned()).collect()),
                readonly_rootfs: Some(true),
                ..host
            }),
            ..Default::default()
        }
    }
}

/// The `coracle` program, for a cluster inside a test, whose own program would run its tests in each sandbox.
fn installed_program() -> anyhow::Result<PathBuf> {
    let named = std::env::var_os("CORACLE_BIN").map(PathBuf::from).into_iter();
    let path = std::env::var_os("PATH").unwrap_or_default();
    // Cargo puts tests in `deps`, below the programs.
    let beside_tests = std::env::current_exe()?.ancestors().nth(2).map(Path::to_owned);
    let dirs = beside_tests.into_iter().chain(std::env::split_paths(&path));
    let mut places = named.flat_map(|it| [it.join("coracle"), it]).chain(dirs.map(|dir| dir.join("coracle")));
    places.find(|place| place.is_file()).context(
        "the Docker runtime runs the `coracle` program in each sandbox: install it on PATH, or set CORACLE_BIN",
    )
}

fn is_loader(path: &str) -> bool {
    path.rsplit('/').next().is_some_and(|name| name.starts_with("ld-"))
}

/// The shared libraries that this process has loaded.
fn libraries() -> std::io::Result<BTreeSet<PathBuf>> {
    let maps = std::fs::read_to_string("/proc/self/maps")?;
    let code = maps.lines().filter(|line| line.split(' ').nth(1).is_some_and(|access| access.contains('x')));
    let paths = code.filter_map(|line| Some(Path::new(line[line.find('/')?..].trim_end_matches(" (deleted)"))));
    let is_library = |path: &&Path| path.file_name().is_some_and(|name| name.to_string_lossy().contains(".so"));
    Ok(paths.filter(is_library).map(Path::to_owned).collect())
}

fn archive(executable: &Path, libraries: &BTreeSet<PathBuf>) -> anyhow::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    archive.mode(tar::HeaderMode::Deterministic);
    archive.sparse(false);
    archive.append_file("coracle", &mut std::fs::File::open(executable)?)?;
    for library in libraries {
        archive.append_path_with_name(library, library.strip_prefix("/")?)?;
    }
    Ok(archive.into_inner()?)
}
