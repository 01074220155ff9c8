//! Creates a new cluster from a backup, in a data folder or in shared storage.

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Read};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};
use coracle_api::{Clock, Revision, Time};
use coracle_private_files::GITIGNORE;
use coracle_store::{Dump, LocalStorage, SharedStorage};

use super::format::BackupReader;
use crate::credentials::{self, Credentials};
use crate::folder;

/// The data folder has this name until the restore is complete.
const UNFINISHED_DIR: &str = "data.restoring";
/// A restore advances the revision by at least this much, even if the system clock is wrong.
const MIN_REVISION_BUMP: u64 = 1_000_000_000;

/// A backup that has been read into memory, and whose checksums are all correct.
pub struct Backup {
    credentials: Credentials,
    dump: Dump,
}

/// Returns the revision at which a restored cluster starts. It must be greater than any revision that a client has
/// seen, or that client's watch would resume in a different history without noticing.
///
/// Clients may have seen any revision that the old cluster reached after the backup, or after an earlier restore of the
/// same file. No cluster commits a million revisions a second, so basing the revision on the time in microseconds
/// stays ahead of all of those.
fn revision_after_restore(backup_revision: Revision, now: Time) -> Revision {
    let now = u64::try_from(now.0.as_microsecond()).unwrap_or(0);
    Revision(now.max(backup_revision.0) + MIN_REVISION_BUMP)
}

/// Fails if a restore into `dir` was interrupted. The server would otherwise start an empty cluster there.
pub(crate) fn require_finished(dir: &Path) -> anyhow::Result<()> {
    let dir_name = dir.display();
    ensure!(
        !dir.join(UNFINISHED_DIR).exists(),
        "a restore into {dir_name} has not finished: empty it, and restore again"
    );
    Ok(())
}

impl Backup {
    /// Reads and verifies a whole backup.
    pub fn read(input: impl Read) -> anyhow::Result<Self> {
        let mut reader = BackupReader::new(input)?;
        let credentials = Credentials::parse(&reader.credentials).context("cannot read its credentials")?;
        let mut objects = Vec::new();
        // The objects of one collection share one copy of its name.
        let mut names = HashMap::<String, Arc<str>>::new();
        while let Some((collection, record)) = reader.next_object()? {
            objects.push((names.entry(collection).or_insert_with_key(|name| name.as_str().into()).clone(), record));
        }
        let revision = revision_after_restore(reader.revision, Clock::system().now());
        Ok(Self { credentials, dump: Dump { revision, objects } })
    }

    /// Returns the number of objects in the backup.
    pub fn object_count(&self) -> usize {
        self.dump.objects.len()
    }

    /// Creates the cluster in `storage`, which must be empty.
    pub async fn restore_to_shared_storage(self, storage: &dyn SharedStorage) -> anyhow::Result<()> {
        storage.restore(self.credentials.to_bytes()?, self.dump).await
    }

    /// Creates the cluster in `dir`, which a server can then use as its `--dir`. The folder must be empty or missing,
    /// and is emptied again if the restore fails.
    pub fn restore_to_folder(self, storage: &dyn LocalStorage, dir: &Path) -> anyhow::Result<()> {
        credentials::create_private_dir(dir)?;
        let mut names = fs::read_dir(dir)?.map(|entry| entry.map(|entry| entry.file_name()));
        if let Some(name) =
            names.find(|name| !name.as_ref().is_ok_and(|name| name == "lost+found" || name == GITIGNORE))
        {
            anyhow::bail!("the folder {} is not empty: it has {}", dir.display(), name?.display());
        }
        let unfinished = dir.join(UNFINISHED_DIR);
        let created = DirBuilder::new().mode(0o700).create(&unfinished).and_then(|()| sync_dir(dir));
        created.with_context(|| format!("cannot make {}", unfinished.display()))?;
        let write_files = || -> anyhow::Result<()> {
            storage.restore(&unfinished, self.dump)?;
            folder::hide_from_git(dir)?;
            self.credentials.save(dir)?;
            Ok(fs::rename(&unfinished, dir.join(folder::DATA))?)
        };
        write_files().inspect_err(|_| {
            // The unfinished folder is removed last. If this is interrupted, a server still refuses to start here.
            let _ = fs::remove_file(dir.join(credentials::FILE));
            let _ = fs::remove_dir_all(&unfinished);
        })?;
        Ok(sync_dir(dir).and_then(|()| sync_dir(&dir.join("..")))?)
    }
}

fn sync_dir(dir: &Path) -> io::Result<()> {
    File::open(dir)?.sync_all()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_restore_starts_after_every_revision_that_an_earlier_restore_reached() {
        let backup_revision = Revision(500);
        let now = Time::default().plus_seconds(1_800_000_000);
        let busy_for_a_day = revision_after_restore(backup_revision, now).0 + 100_000 * 86_400;
        assert!(revision_after_restore(backup_revision, now.plus_seconds(86_400)).0 > busy_for_a_day);
        assert!(
            revision_after_restore(backup_revision, now + Duration::from_millis(1))
                > revision_after_restore(backup_revision, now)
        );
        assert_eq!(
            revision_after_restore(backup_revision, Time::default().plus_seconds(-1)),
            Revision(500 + MIN_REVISION_BUMP)
        );
    }
}
