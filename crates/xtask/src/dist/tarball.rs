//! Writes a `.tar.gz` whose bytes depend only on the names and the contents of its files.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, Command, Stdio};

use anyhow::{Context, Result, ensure};

/// 1 January 2020. GNU tar warns about a time of zero.
const MODIFIED: u64 = 1_577_836_800;

/// An archive of regular files below one folder.
pub(super) struct Tarball {
    folder: PathBuf,
    builder: tar::Builder<ChildStdin>,
    /// xtask is compiled without optimisation, so a compressor inside it would be many times slower.
    gzip: Child,
}

impl Tarball {
    pub(super) fn create(path: &Path, folder: &str) -> Result<Self> {
        let file = File::create(path).with_context(|| format!("cannot create {}", path.display()))?;
        let mut gzip =
            Command::new("gzip").arg("-n").stdin(Stdio::piped()).stdout(file).spawn().context("cannot run gzip")?;
        let builder = tar::Builder::new(gzip.stdin.take().context("gzip has no input")?);
        Ok(Self { folder: folder.into(), builder, gzip })
    }

    pub(super) fn add_program(&mut self, name: &str, contents: &[u8]) -> Result<()> {
        self.add(name, 0o755, contents)
    }

    pub(super) fn add_file(&mut self, name: &str, contents: &[u8]) -> Result<()> {
        self.add(name, 0o644, contents)
    }

    fn add(&mut self, name: &str, mode: u32, contents: &[u8]) -> Result<()> {
        let mut header = tar::Header::new_ustar();
        header.set_entry_type(tar::EntryType::Regular);
        header.set_size(contents.len() as u64);
        header.set_mode(mode);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(MODIFIED);
        let path = self.folder.join(name);
        self.builder.append_data(&mut header, path, contents).with_context(|| format!("cannot archive {name}"))
    }

    pub(super) fn finish(mut self) -> Result<()> {
        drop(self.builder.into_inner()?);
        let status = self.gzip.wait()?;
        ensure!(status.success(), "gzip failed ({status})");
        Ok(())
    }
}
