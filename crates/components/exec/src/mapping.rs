//! The values of `--exec`, and which images they match.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, bail, ensure};

/// One `IMAGE=COMMAND`.
pub(crate) struct Mapping {
    /// The image as the user wrote it.
    pub(crate) image: String,
    repository: String,
    /// The program's absolute path, and its first arguments.
    pub(crate) command: Vec<String>,
    pub(crate) has_matched: AtomicBool,
}

impl Mapping {
    /// Parses a flag's value, and finds its program.
    pub(crate) fn parse(text: &str) -> anyhow::Result<Self> {
        let (image, command) =
            text.split_once('=').context("expected IMAGE=COMMAND, such as example.com/operator=./bin/manager")?;
        let is_in_name = |character: char| character.is_ascii_alphanumeric() || "._-/:@[]".contains(character);
        let has_name = image.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '[');
        ensure!(has_name && image.chars().all(is_in_name), "{image:?} is not the name of an image");
        let mut command = shlex::split(command).context("the command has a quote that is not closed")?;
        let program = command.first_mut().context("the command is empty")?;
        *program = find_program(program)?;
        Ok(Self {
            image: image.to_owned(),
            repository: repository(image),
            command,
            has_matched: AtomicBool::new(false),
        })
    }
}

/// Returns the last mapping for an image, whatever its tag or digest.
pub(crate) fn find<'a>(mappings: &'a [Mapping], image: &str) -> Option<&'a Mapping> {
    let repository = repository(image);
    let matching = mappings.iter().filter(|mapping| mapping.repository == repository);
    matching.inspect(|mapping| mapping.has_matched.store(true, Ordering::Relaxed)).fold(None, |_, later| Some(later))
}

/// Returns whether one of these values of `--exec` is for this image.
pub fn is_mapped(flags: &[String], image: &str) -> bool {
    flags.iter().filter_map(|flag| flag.split_once('=')).any(|(mapped, _)| repository(mapped) == repository(image))
}

/// Returns an image's name without its tag and digest, and without the parts that Docker Hub's names may leave out.
fn repository(image: &str) -> String {
    let name = image.split('@').next().unwrap_or_default();
    let name = name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(name, |(name, _)| name);
    let name = ["docker.io/", "index.docker.io/"].iter().find_map(|hub| name.strip_prefix(hub)).unwrap_or(name);
    name.strip_prefix("library/").filter(|rest| !rest.contains('/')).unwrap_or(name).to_owned()
}

/// Looks a program up as a shell would. The path is absolute, since a container may have its own `PATH` and folder.
fn find_program(name: &str) -> anyhow::Result<String> {
    let is_executable =
        |path: &Path| path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0);
    let found = if name.contains('/') {
        ensure!(Path::new(name).exists(), "there is no program at {name}; build it first");
        ensure!(is_executable(Path::new(name)), "{name} is not an executable file");
        name.into()
    } else {
        let folders = std::env::var_os("PATH").unwrap_or_default();
        match std::env::split_paths(&folders).map(|folder| folder.join(name)).find(|path| is_executable(path)) {
            Some(path) => path,
            None if name.contains('=') => bail!("no shell runs the command, so set a variable with `env {name} ...`"),
            None => bail!("there is no program {name:?} on PATH"),
        }
    };
    let path = std::path::absolute(found)?;
    path.to_str().map(str::to_owned).with_context(|| format!("the path {} is not UTF-8", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_matches_with_any_tag_and_under_no_other_name() {
        let mappings = ["op=sh 1", "localhost:5000/a/op:v1=sh 2", "docker.io/team/op=sh 3", "op:old=sh 'the last'"];
        let mappings = mappings.map(|text| Mapping::parse(text).unwrap());
        for (image, expected) in [
            ("op", Some("the last")),
            ("docker.io/library/op:1.2@sha256:00", Some("the last")),
            ("localhost:5000/a/op", Some("2")),
            ("localhost:5000/a/op@sha256:00", Some("2")),
            ("team/op:latest", Some("3")),
            ("localhost:5001/a/op", None),
            ("example.com/op", None),
            ("op2", None),
            ("op/more", None),
        ] {
            assert_eq!(find(&mappings, image).map(|mapping| mapping.command[1].as_str()), expected, "{image}");
        }
    }

    #[test]
    fn a_bad_mapping_is_explained() {
        for (text, expected) in [
            ("op", "expected IMAGE=COMMAND"),
            ("=sh", "not the name of an image"),
            ("op*=sh", "not the name of an image"),
            ("op= ", "the command is empty"),
            ("op=sh 'a", "quote"),
            ("op=./missing", "no program at ./missing"),
            ("op=./Cargo.toml", "not an executable file"),
            ("op=no-such-program", "on PATH"),
            ("op=A=1 sh", "env A=1"),
        ] {
            let error = Mapping::parse(text).err().unwrap().to_string();
            assert!(error.contains(expected), "{text}: {error}");
        }
    }
}
