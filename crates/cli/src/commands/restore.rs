//! `coracle restore`, which restores a backup or a snapshot. It tells them apart by their first bytes.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use coracle::Snapshot;
use coracle_apiserver::backup::{Backup, MAGIC};
use coracle_etcd::EtcdConnectionFlags;
use coracle_sled::Sled;

use super::flags::ClusterFlags;
use crate::process::on_own_thread;

#[derive(clap::Args)]
pub(crate) struct Restore {
    /// A backup, a snapshot, or what `kubectl get -o yaml` printed; - for standard input
    file: PathBuf,
    /// For a backup: the empty folder to restore it to, which a server then takes as its --dir
    #[arg(long, conflicts_with = "etcd_servers")]
    dir: Option<PathBuf>,
    #[command(flatten)]
    cluster: ClusterFlags,
    #[command(flatten)]
    etcd: EtcdConnectionFlags,
}

enum Input {
    Backup(Backup),
    Text(String),
}

impl Restore {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let Self { file, dir, cluster, etcd } = self;
        let etcd = etcd.open()?;
        let name = if file.as_os_str() == "-" { "standard input".into() } else { file.display().to_string() };
        let wants_backup = dir.is_some() || etcd.is_some();
        let input =
            on_own_thread(move || read(&file, wants_backup)).await.with_context(|| format!("cannot read {name}"))?;
        let backup = match input {
            Input::Text(text) => return Ok(cluster.controls().await?.restore(&Snapshot::named(text, name)).await?),
            Input::Backup(backup) => backup,
        };
        let objects = backup.object_count();
        let restored = match etcd {
            Some(etcd) => backup.restore_to_shared_storage(&etcd).await,
            None => on_own_thread(move || backup.restore_to_folder(&Sled, &dir.unwrap_or_default())).await,
        };
        restored.with_context(|| format!("cannot restore {name}"))?;
        eprintln!("restored {objects} objects");
        Ok(())
    }
}

fn read(path: &Path, wants_backup: bool) -> anyhow::Result<Input> {
    let mut input: Box<dyn Read> =
        if path.as_os_str() == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut start = Vec::new();
    input.by_ref().take(MAGIC.len() as u64).read_to_end(&mut start)?;
    let whole = start.as_slice().chain(input);
    if wants_backup {
        return Backup::read(whole).map(Input::Backup);
    }
    ensure!(
        start != MAGIC.as_bytes(),
        "it is a backup, which makes a new cluster: say where, with --dir or --etcd-servers"
    );
    Ok(Input::Text(io::read_to_string(whole)?))
}
