//! Several clusters in one process, which share one Docker engine.

use std::process::Command;

use coracle::Cluster;

fn succeeds(program: &str, arguments: &[&str]) -> bool {
    Command::new(program).args(arguments).output().is_ok_and(|output| output.status.success())
}

/// A Docker image that is removed when this is dropped.
struct Image(String);

impl Drop for Image {
    fn drop(&mut self) {
        succeeds("docker", &["image", "rm", &self.0]);
    }
}

#[tokio::test]
async fn dropping_a_cluster_leaves_the_containers_of_another() {
    let image = Image(format!("coracle-test-{}:local", std::process::id()));
    if !succeeds("docker", &["info"]) || !succeeds("../../tools/busybox-image", &[&image.0]) {
        return eprintln!("skipped: this test needs Docker and BusyBox");
    }
    let start = || Cluster::builder().nodes(1).flag("--runtime=docker").start();
    let (kept, dropped) = futures::future::try_join(start(), start()).await.unwrap();
    let pod = serde_json::json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": {
        "containers": [{"name": "main", "image": image.0, "command": ["sleep", "600"]}],
    }});
    kept.apply_text(&pod.to_string()).await.unwrap();
    let running = kept.wait_for("pod/p", |pod| pod["status"]["phase"] == "Running");
    let pod = running.timeout(std::time::Duration::from_secs(90)).await.unwrap();
    drop(dropped);
    let id = pod["status"]["containerStatuses"][0]["containerID"].as_str().unwrap().trim_start_matches("docker://");
    assert!(succeeds("docker", &["exec", id, "true"]));
    drop(kept);
    assert!(!succeeds("docker", &["inspect", id]));
}
