//! `coracle backup`, which downloads a backup of a running cluster.

use std::fs::File;
use std::io::{self, IsTerminal, Seek, Write};
use std::path::PathBuf;

use anyhow::{Context, anyhow, ensure};
use coracle_api::{Revision, Status};
use coracle_apiserver::backup::{self, BackupReader};
use coracle_client::Transport;
use coracle_kubeconfig::Kubeconfig;
use http::HeaderValue;
use http_body_util::BodyExt;
use tonic::body::Body;
use tower::ServiceExt;

use super::flags::ClusterFlags;
use super::output;

#[derive(clap::Args)]
pub(crate) struct Backup {
    /// Where to write it; - for standard output. An existing file is replaced only once the backup is complete
    file: PathBuf,
    #[command(flatten)]
    cluster: ClusterFlags,
}

impl Backup {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let mut kubeconfig = self.cluster.kubeconfig()?;
        if kubeconfig.token.is_empty() {
            // The request must repeat a token in a header of its own, which a client certificate cannot do.
            let issued = self.cluster.controls().await?.user_credentials(&kubeconfig.user).await;
            kubeconfig = issued.context("a backup needs a token, and the server issues none for this certificate")?;
        }
        let (objects, revision) = if self.file.as_os_str() == "-" {
            ensure!(!io::stdout().is_terminal(), "a backup holds keys, and is not written to a terminal");
            let mut temporary = tempfile::tempfile().context("cannot make a temporary file")?;
            let summary = download(&kubeconfig, &mut temporary).await?;
            temporary.rewind()?;
            io::copy(&mut temporary, &mut output::open_private(None)?)?;
            summary
        } else {
            let cannot_write = || format!("cannot write {}", self.file.display());
            // The backup is renamed into place, which would replace a link such as /dev/stdout instead of writing to it.
            let is_replaceable = self.file.symlink_metadata().map_or(true, |metadata| metadata.is_file());
            ensure!(is_replaceable, "{}: it is not a plain file", cannot_write());
            let dir = self.file.with_file_name(".");
            let mut temporary =
                tempfile::Builder::new().prefix(".coracle-backup").tempfile_in(&dir).with_context(cannot_write)?;
            let summary = download(&kubeconfig, temporary.as_file_mut()).await?;
            output::hide_from_git(&self.file);
            let persist = || -> io::Result<()> {
                temporary.as_file().sync_all()?;
                temporary.persist(&self.file)?;
                File::open(dir)?.sync_all()
            };
            persist().with_context(cannot_write)?;
            summary
        };
        eprintln!("backed up {objects} objects at revision {revision}");
        Ok(())
    }
}

/// Downloads a backup, and reads it back to check that it is complete. Returns its number of objects and its revision.
async fn download(kubeconfig: &Kubeconfig, file: &mut File) -> anyhow::Result<(u64, Revision)> {
    let failed = || format!("cannot take a backup from {}", kubeconfig.server);
    let mut authorization =
        HeaderValue::try_from(format!("Bearer {}", kubeconfig.token)).context("the token is malformed")?;
    authorization.set_sensitive(true);
    let request =
        http::Request::get(backup::PATH).header(backup::AUTHORIZATION_HEADER, authorization).body(Body::empty())?;
    let response = Transport::dial(kubeconfig)?.oneshot(request).await;
    let (head, mut body) = response.map_err(anyhow::Error::from_boxed).with_context(failed)?.into_parts();
    if !head.status.is_success() {
        let status = serde_json::from_slice::<Status>(&body.collect().await?.to_bytes());
        return Err(anyhow!(status.map_or(head.status.to_string(), |status| status.message)).context(failed()));
    }
    while let Some(frame) = body.frame().await {
        let chunk = frame.with_context(failed)?.into_data().unwrap_or_default();
        file.write_all(&chunk).context("cannot write the backup")?;
    }
    file.rewind()?;
    let mut reader = BackupReader::new(file).with_context(failed)?;
    while reader.next_object().with_context(failed)?.is_some() {}
    Ok((reader.count, reader.revision))
}
