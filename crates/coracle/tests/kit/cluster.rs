//! Starting and stopping.

use coracle::Cluster;
use k8s_openapi::api::core::v1::Node;
use kube::Api;

#[tokio::test]
async fn a_cluster_has_the_nodes_that_were_asked_for() {
    let cluster = Cluster::builder().nodes(2).start().await.unwrap();
    let nodes = Api::<Node>::all(cluster.client()).list(&Default::default()).await.unwrap();
    assert_eq!(nodes.items.len(), 2);
}
