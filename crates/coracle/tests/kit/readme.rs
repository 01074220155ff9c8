//! The test that the README shows.

use coracle::Cluster;

#[tokio::test]
async fn a_deployment_becomes_ready() -> coracle::Result<()> {
    let cluster = Cluster::start().await?;
    cluster.apply("../../examples/walkthroughs/web.yaml").await?;
    cluster.wait_for("deployment/web", |web| web["status"]["readyReplicas"] == web["spec"]["replicas"]).await?;
    Ok(())
}
