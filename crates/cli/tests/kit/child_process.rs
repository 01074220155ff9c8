//! A cluster in a child process, which is how the kit runs every cluster without its feature `in-process`.

use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};

use coracle::{Builder, Cluster, Controls, Fault};
use serde_json::json;

use crate::PROGRAM;

fn builder() -> Builder {
    Cluster::builder().program(PROGRAM)
}

#[tokio::test]
async fn it_runs_a_deployment_and_leaves_nothing_behind() {
    let web = "../../examples/walkthroughs/web.yaml";
    let cluster = builder().nodes(5).nodes(2).manifests(web).start().await.unwrap();
    cluster.wait_for("deployment/web", |web| web["status"]["readyReplicas"] == 6).await.unwrap();
    assert_eq!(cluster.get("nodes").await.unwrap()["items"].as_array().unwrap().len(), 2);

    let files = [cluster.kubeconfig().to_owned(), cluster.kubeconfig_as("an \"odd\"\nname").unwrap()];
    assert!(fs::read_to_string(&files[1]).unwrap().contains(r#""an \"odd\"\nname""#));
    let controls = Controls::connect(&files[1]).await.unwrap();
    controls.get("node/node01").await.unwrap();
    drop(cluster);
    assert!(files.iter().all(|file| !file.parent().unwrap().exists()));
    assert!(controls.get("node/node01").await.unwrap_err().to_string().contains("no answer"));
}

#[test]
fn it_outlives_the_runtime_that_started_it_and_its_drop_reports_a_mistake() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let cluster = runtime().block_on(builder().api_only().start()).unwrap();
    runtime().block_on(cluster.inject(Fault::conflict().client("nobody"))).unwrap();
    let panic: String = *catch_unwind(AssertUnwindSafe(|| drop(cluster))).unwrap_err().downcast().unwrap();
    assert!(panic.contains(r#"--client="nobody""#), "{panic}");
}

#[tokio::test]
async fn a_start_that_fails_says_why() {
    let other_version =
        concat!("this crate needs coracle ", env!("CARGO_PKG_VERSION"), ", but `echo --version` prints");
    for (builder, expected) in [
        (builder().flag("--nodez=2"), "--nodez"),
        (builder().flag("--nodes=many"), "invalid value 'many'"),
        (builder().flag("--cluster-cidr=10.1.0.0/24"), "--nodes 3 is more than the 1 subnets"),
        (builder().program("/absent/coracle"), "cannot run /absent/coracle"),
        (builder().program("echo"), other_version),
    ] {
        let error = builder.start().await.unwrap_err().to_string();
        assert!(error.contains(expected) && !error.contains("Usage") && !error.contains("--help"), "{error}");
    }
}

#[tokio::test]
async fn a_mapped_image_runs_its_command() {
    let cluster = builder().nodes(1).exec("example.com/app", "sh -c 'exit 7'").start().await.unwrap();
    let spec = json!({"restartPolicy": "Never", "containers": [{"name": "app", "image": "example.com/app:1"}]});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "app"}, "spec": spec});
    cluster.apply_text(&pod.to_string()).await.unwrap();
    let pod = cluster.wait_for("pod/app", |pod| pod["status"]["phase"] == "Failed").await.unwrap();
    assert_eq!(pod["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"], 7);
}
