//! The pods of a scale run, spread round-robin over a hundred namespaces.

use std::ops::Range;

use anyhow::Result;
use futures::try_join;
use http::StatusCode;

use crate::connection::{Connection, ignore_status};
use crate::figures::Figures;
use crate::load::Load;
use crate::meter::Meter;
use crate::pods::PodNamespace;
use crate::progress::Progress;
use crate::server::Server;
use crate::watch::{self, Watch};

pub(super) const ALL_PODS: &str = "/api/v1/pods";
const NAMESPACES: usize = 100;
const CONNECTIONS: usize = 64;
/// The first pods all go to the first node, so that its list is about as long in a small cluster as in a full one.
const PINNED_PODS: usize = 30;

pub(super) struct Population<'a> {
    pub(super) server: &'a Server,
    pub(super) meter: &'a Meter,
    pub(super) first_node: String,
    namespaces: Vec<PodNamespace>,
}

impl<'a> Population<'a> {
    pub(super) fn new(server: &'a Server, meter: &'a Meter, first_node: String) -> Self {
        let namespaces = (0..NAMESPACES).map(|number| PodNamespace::of(format!("scale-{number}"))).collect();
        Self { server, meter, first_node, namespaces }
    }

    pub(super) fn namespace_of(&self, pod: usize) -> &PodNamespace {
        &self.namespaces[pod % NAMESPACES]
    }

    async fn create(&self, connection: &mut Connection, number: usize) -> Result<()> {
        let spec = if number < PINNED_PODS { format!(r#""nodeName":"{}","#, self.first_node) } else { String::new() };
        self.namespace_of(number).create(connection, number, "a", &spec).await
    }

    /// Runs `operation` for each of these pods, and waits until all of them are Running.
    async fn run_until_running(
        &self,
        name: &str,
        mut load: Load,
        numbers: Range<usize>,
        operation: impl AsyncFn(&mut Connection, usize) -> Result<()>,
        figures: &mut Figures,
    ) -> Result<()> {
        let mut connection = Connection::open(self.server).await?;
        for number in numbers.clone().take(NAMESPACES) {
            self.namespace_of(number).prepare(&mut connection).await?;
        }
        let revision = watch::revision(self.server, &self.namespace_of(0).path).await?;
        let mut watch = Watch::open(self.server, ALL_PODS, "status.phase%3DRunning", revision).await?;
        let progress = Progress::new("pods Running", numbers.len());
        let running = progress.during(watch.wait_for_added(numbers.clone(), |_| progress.step()));
        let both = async { try_join!(load.run("pods created", numbers.clone(), operation), running) };
        let (elapsed, _) = self.meter.time(both).await?;
        figures.add(&format!("{name}-time"), "s", elapsed.wall.as_secs_f64());
        figures.add_rate(name, numbers.len(), elapsed);
        Ok(())
    }

    pub(super) async fn grow(&self, numbers: Range<usize>, figures: &mut Figures) -> Result<()> {
        let create = async |connection: &mut Connection, number| self.create(connection, number).await;
        self.run_until_running("grow", Load::connect(self.server, CONNECTIONS).await?, numbers, create, figures).await
    }

    pub(super) async fn churn(&self, pods: Range<usize>, seconds: u32, rate: u32, figures: &mut Figures) -> Result<()> {
        let path = |number: usize| format!("{}/p-{number}", self.namespace_of(number).path);
        let replace = async |connection: &mut Connection, number| {
            self.create(connection, number).await?;
            connection.delete(&path(number - pods.len())).await.map(drop)
        };
        let replaced = seconds as usize * rate as usize;
        let load = Load::connect(self.server, CONNECTIONS.min(pods.len())).await?.paced(rate);
        self.run_until_running("churn", load, pods.end..pods.end + replaced, replace, figures).await?;

        let gone = async |connection: &mut Connection, number| {
            let mut polls = tokio::time::interval(std::time::Duration::from_millis(100));
            while ignore_status(StatusCode::NOT_FOUND, connection.get(&path(number)).await)?.is_some() {
                polls.tick().await;
            }
            Ok(())
        };
        let old = pods.start..pods.start + replaced;
        Load::connect(self.server, 4).await?.run("pods gone", old, gone).await.map(drop)
    }
}
