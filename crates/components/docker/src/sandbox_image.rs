//! Turns this program into the image that sandboxes and the proxy container run, so that no registry is needed.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use bollard::models::{ContainerCreateBody, ContainerInspectResponse, HostConfig};
use bollard::query_parameters::CreateImageOptions;
use futures::TryStreamExt;

use crate::engine::{Engine, error_message, ignore_not_found, short_digest};
use crate::labels::{Labels, SANDBOX_IMAGE_OF};
use crate::tasks;

const EXECUTABLE: &str = "/proc/self/exe";

/// The agents of one process share one image, so only one of them imports it.
static IMPORT_LOCK: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

/// An image that contains this program, and how to run the program in it.
pub(crate) struct SandboxImage {
    /// The image's name or ID.
    pub(crate) image: String,
    command: Vec<String>,
    environment: Vec<String>,
}

/// Returns the container that this process runs in, if it is one of this engine's.
pub(crate) async fn own_container(engine: &Engine) -> anyhow::Result<Option<ContainerInspectResponse>> {
    let mounts = std::fs::read_to_string("/proc/self/mountinfo").unwrap_or_default();
    let id = mounts.lines().find_map(|line| line.split_once("/hostname /etc/hostname ")?.0.rsplit('/').next());
    let Some(id) = id.filter(|id| id.len() == 64) else { return Ok(None) };
    ignore_not_found(engine.api.inspect_container(id, None).await)
}

impl SandboxImage {
    /// Uses the image of the agent's own container if the program is part of it. Otherwise it imports one.
    pub(crate) async fn find(
        engine: &Engine,
        agent_container: Option<&ContainerInspectResponse>,
    ) -> anyhow::Result<Self> {
        if !tasks::can_run_tasks() {
            return Self::import(engine, installed_program()?).await.context("cannot make the sandbox image");
        }
        let path = std::env::current_exe()?;
        let is_in_image = |agent_container: &&ContainerInspectResponse| {
            !agent_container
                .mounts
                .iter()
                .flatten()
                .filter_map(|mount| mount.destination.as_ref())
                .any(|destination| path.starts_with(destination))
        };
        match agent_container.filter(is_in_image).and_then(|agent_container| agent_container.image.clone()) {
            Some(image) => Ok(Self { image, command: vec![path.display().to_string()], environment: Vec::new() }),
            None => Self::import(engine, EXECUTABLE.into()).await.context("cannot make the sandbox image"),
        }
    }

    /// Imports the executable and the shared libraries of this process as an image, unless that has been done already.
    async fn import(engine: &Engine, executable: PathBuf) -> anyhow::Result<Self> {
        let file = std::fs::metadata(&executable)?;
        let libraries = loaded_libraries()?;
        let fingerprint = short_digest(format!("{:?}", (file.size(), file.modified()?, &libraries)).as_bytes());
        let name = format!("coracle-sandbox:{}-{fingerprint}", engine.cluster);
        let paths = libraries.iter().map(|path| path.display().to_string());
        let (mut command, preloaded): (Vec<_>, Vec<_>) = paths.partition(|path| is_loader(path));
        command.push("/coracle".to_owned());

        let _guard = IMPORT_LOCK.lock().await;
        if ignore_not_found(engine.api.inspect_image(&name).await)?.is_none() {
            let archive = tokio::task::spawn_blocking(move || build_archive(&executable, &libraries)).await??;
            let options = CreateImageOptions {
                from_src: Some("-".to_owned()),
                repo: Some(name.clone()),
                changes: vec![format!("LABEL {SANDBOX_IMAGE_OF}={}", engine.cluster)],
                ..Default::default()
            };
            let progress = engine.api.create_image(Some(options), Some(bollard::body_full(archive.into())), None);
            progress.try_for_each(|_| std::future::ready(Ok(()))).await.map_err(error_message)?;
        }
        // Preloading each library by its path means that the image needs neither the links nor the cache by which the
        // loader finds names.
        Ok(Self { image: name, command, environment: vec![format!("LD_PRELOAD={}", preloaded.join(":"))] })
    }

    /// Returns the command line that runs one of the tasks in `tasks`.
    pub(crate) fn command(&self, task: &[&str]) -> Vec<String> {
        let task = [tasks::TASK_ARGUMENT].into_iter().chain(task.iter().copied()).map(str::to_owned);
        self.command.iter().cloned().chain(task).collect()
    }

    /// Describes a container that runs `task` with only these capabilities.
    pub(crate) fn container(
        &self,
        task: &[&str],
        labels: Labels,
        capabilities: &[&str],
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
                cap_add: Some(capabilities.iter().map(|&capability| capability.to_owned()).collect()),
                readonly_rootfs: Some(true),
                ..host
            }),
            ..Default::default()
        }
    }
}

/// Finds the `coracle` program. A cluster inside a test needs it, because the test's own executable would run its tests
/// in each sandbox.
fn installed_program() -> anyhow::Result<PathBuf> {
    let named = std::env::var_os("CORACLE_BIN").map(PathBuf::from).into_iter();
    let path = std::env::var_os("PATH").unwrap_or_default();
    // Cargo puts tests in `deps`, below the programs.
    let beside_tests = std::env::current_exe()?.ancestors().nth(2).map(Path::to_owned);
    let dirs = beside_tests.into_iter().chain(std::env::split_paths(&path));
    let mut candidates = named.flat_map(|path| [path.join("coracle"), path]).chain(dirs.map(|dir| dir.join("coracle")));
    candidates.find(|candidate| candidate.is_file()).context(
        "the Docker runtime runs the `coracle` program in each sandbox: install it on PATH, or set CORACLE_BIN",
    )
}

/// Returns whether the path is that of the dynamic loader.
fn is_loader(path: &str) -> bool {
    path.rsplit('/').next().is_some_and(|name| name.starts_with("ld-"))
}

/// Returns the shared libraries that this process has loaded.
fn loaded_libraries() -> std::io::Result<BTreeSet<PathBuf>> {
    let maps = std::fs::read_to_string("/proc/self/maps")?;
    let code = maps.lines().filter(|line| line.split(' ').nth(1).is_some_and(|access| access.contains('x')));
    let paths = code.filter_map(|line| Some(Path::new(line[line.find('/')?..].trim_end_matches(" (deleted)"))));
    let is_library = |path: &&Path| path.file_name().is_some_and(|name| name.to_string_lossy().contains(".so"));
    Ok(paths.filter(is_library).map(Path::to_owned).collect())
}

fn build_archive(executable: &Path, libraries: &BTreeSet<PathBuf>) -> anyhow::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    archive.mode(tar::HeaderMode::Deterministic);
    archive.sparse(false);
    archive.append_file("coracle", &mut std::fs::File::open(executable)?)?;
    for library in libraries {
        archive.append_path_with_name(library, library.strip_prefix("/")?)?;
    }
    Ok(archive.into_inner()?)
}
