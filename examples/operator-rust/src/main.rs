//! Runs the operator against the cluster that `KUBECONFIG` names.

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let client = kube::Client::try_default().await?;
    example_operator::install(client.clone()).await?;
    println!("watching websites");
    example_operator::run(client).await;
    Ok(())
}
