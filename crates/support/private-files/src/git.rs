//! Keeps files that hold keys or Secrets out of `git add`.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;

/// The name of the file that [`git_ignore_in`] may add to a folder.
pub const GITIGNORE: &str = ".gitignore";
const HEADING: &str = "# Written by Coracle: these hold keys or Secrets.\n";

/// Returns the root of the git work tree that contains the path. The path must exist.
pub fn git_work_tree(path: &Path) -> Option<PathBuf> {
    path.canonicalize().ok()?.ancestors().find(|dir| dir.join(".git").exists()).map(Path::to_owned)
}

/// Makes git ignore the entries of `dir` that match these patterns.
///
/// The folder gets a `.gitignore` that also lists itself, which works even if a repository is created around it later.
/// If the folder has the user's own `.gitignore`, or is the root of a work tree, the patterns go to the repository's
/// `info/exclude` instead, so that no tracked file changes.
pub fn git_ignore_in(dir: &Path, patterns: &[&str]) -> anyhow::Result<()> {
    let path = dir.join(GITIGNORE);
    let is_users_own = fs::read(&path).is_ok_and(|text| !text.is_empty() && !text.starts_with(HEADING.as_bytes()));
    if is_users_own || dir.join(".git").exists() {
        exclude(dir, patterns);
        return Ok(());
    }
    let lines = [GITIGNORE].iter().chain(patterns).map(|pattern| format!("/{pattern}"));
    append_missing_lines(&path, lines).with_context(|| format!("cannot write {}", path.display()))
}

/// Adds a file to its repository's `info/exclude`. Returns false if the file is in no repository, or if that failed.
///
/// A failure is only logged: where `.git` is read-only, nothing can be added to the repository either.
pub fn git_exclude(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    exclude(&file.with_file_name("."), &[&escape_pattern(&name)])
}

fn exclude(dir: &Path, patterns: &[&str]) -> bool {
    let Some(root) = git_work_tree(dir) else { return false };
    let append = || {
        let relative = Path::new("/").join(dir.canonicalize()?.strip_prefix(&root)?);
        let prefix = escape_pattern(relative.to_string_lossy().trim_end_matches('/'));
        let info = common_git_dir(&root)?.join("info");
        fs::create_dir_all(&info)?;
        anyhow::Ok(append_missing_lines(&info.join("exclude"), patterns.iter().map(|it| format!("{prefix}/{it}")))?)
    };
    append().inspect_err(|error| tracing::warn!("cannot keep keys out of the git repository {root:?}: {error}")).is_ok()
}

/// In a linked work tree or a submodule, `.git` is a file that names the real folder.
fn common_git_dir(root: &Path) -> io::Result<PathBuf> {
    let mut dir = root.join(".git");
    if dir.is_file() {
        dir = root.join(fs::read_to_string(&dir)?.trim_start_matches("gitdir:").trim());
    }
    Ok(fs::read_to_string(dir.join("commondir")).map_or_else(|_| dir.clone(), |common| dir.join(common.trim())))
}

/// Escapes a path as a gitignore pattern. A character that no pattern can express becomes a wildcard.
fn escape_pattern(path: &str) -> String {
    let escape = |character| match character {
        '*' | '?' | '[' | '\\' | ' ' => format!("\\{character}"),
        '\n' | '\r' | char::REPLACEMENT_CHARACTER => "*".to_owned(),
        _ => character.to_string(),
    };
    path.chars().map(escape).collect()
}

fn append_missing_lines(path: &Path, lines: impl Iterator<Item = String>) -> io::Result<()> {
    let present = String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
    let missing: String = lines.filter(|line| !present.lines().any(|it| it == line)).map(|line| line + "\n").collect();
    if missing.is_empty() {
        return Ok(());
    }
    let line_end = if present.is_empty() || present.ends_with('\n') { "" } else { "\n" };
    let mut file = OpenOptions::new().append(true).create(true).mode(0o600).open(path)?;
    file.write_all(format!("{line_end}{HEADING}{missing}").as_bytes())
}
