//! Making a new cluster out of a backup.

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

use super::BackupReader;
use crate::credentials::{self, Credentials};
use crate::folder;

/// The data folder's name until it is whole.
const UNFINISHED: &str = "data.restoring";
/// How far revisions jump at least, whatever the clock says.
const MIN_JUMP: u64 = 1_000_000_000;

/// A backup that has been read to its end, and found whole.
pub struct Backup {
    credentials: Credentials,
    contents: Dump,
}

/// Clients of the old cluster may hold any revision that it reached after the backup, or after an earlier restore of
/// the same file. No cluster makes a million revisions a second, so none of those is past the time in microseconds.
fn past_all_others(backed_up: Revision, now: Time) -> Revision {
    let now = u64::try_from(now.0.as_microsecond()).unwrap_or(0);
    Revision(now.max(backed_up.0) + MIN_JUMP)
}

/// Without this, a server would start a new cluster beside what an interrupted restore left.
pub(crate) fn require_finished(dir: &Path) -> anyhow::Result<()> {
    let dir_name = dir.display();
    ensure!(!dir.join(UNFINISHED).exists(), "a restore into {dir_name} has not finished: empty it, and restore again");
    Ok(())
}

impl Backup {
    pub fn read(input: impl Read) -> anyhow::Result<Self> {
        let mut reader = BackupReader::new(input)?;
        let credentials = Credentials::parse(&reader.credentials).context("cannot read its credentials")?;
        let (mut objects, mut names) = (Vec::new(), HashMap::<String, Arc<str>>::new());
        while let Some((collection, record)) = reader.object()? {
            objects.push((names.entry(collection).or_insert_with_key(|name| name.as_str().into()).clone(), record));
        }
        let revision = past_all_others(reader.revision, Clock::system().now());
        Ok(Self { credentials, contents: Dump { revision, objects } })
    }

    pub fn objects(&self) -> usize {
        self.contents.objects.len()
    }

    pub async fn restore_to_shared_storage(self, storage: &dyn SharedStorage) -> anyhow::Result<()> {
        storage.restore(self.credentials.to_bytes()?, self.contents).await
    }

    /// `dir` is a server's `--dir`. It must be empty or missing, and is left empty by a failure.
    pub fn restore_to_folder(self, storage: &dyn LocalStorage, dir: &Path) -> anyhow::Result<()> {
        credentials::create_private_dir(dir)?;
        let mut names = fs::read_dir(dir)?.map(|entry| entry.map(|entry| entry.file_name()));
        if let Some(name) =
            names.find(|name| !name.as_ref().is_ok_and(|name| name == "lost+found" || name == GITIGNORE))
        {
            anyhow::bail!("the folder {} is not empty: it has {}", dir.display(), name?.display());
        }
        let unfinished = dir.join(UNFINISHED);
        let claimed = DirBuilder::new().mode(0o700).create(&unfinished).and_then(|()| sync(dir));
        claimed.with_context(|| format!("cannot make {}", unfinished.display()))?;
        let fill = || -> anyhow::Result<()> {
            storage.restore(&unfinished, self.contents)?;
            folder::hide_from_git(dir)?;
            self.credentials.save(dir)?;
            Ok(fs::rename(&unfinished, dir.join(folder::DATA))?)
        };
        fill().inspect_err(|_| {
            // In this order, so that what a failure here leaves still does not start.
            let _ = fs::remove_file(dir.join(credentials::FILE));
            let _ = fs::remove_dir_all(&unfinished);
        })?;
        Ok(sync(dir).and_then(|()| sync(&dir.join("..")))?)
    }
}

fn sync(dir: &Path) -> io::Result<()> {
    File::open(dir)?.sync_all()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_restore_begins_past_whatever_an_earlier_one_reached() {
        let (backed_up, now) = (Revision(500), Time::default().plus_seconds(1_800_000_000));
        let busy_for_a_day = past_all_others(backed_up, now).0 + 100_000 * 86_400;
        assert!(past_all_others(backed_up, now.plus_seconds(86_400)).0 > busy_for_a_day);
        assert!(past_all_others(backed_up, now + Duration::from_millis(1)) > past_all_others(backed_up, now));
        assert_eq!(past_all_others(backed_up, Time::default().plus_seconds(-1)), Revision(500 + MIN_JUMP));
    }
}
