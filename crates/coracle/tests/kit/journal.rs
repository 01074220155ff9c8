//! The journal of requests, and the RBAC role that is derived from it.

use coracle::{Cluster, Fault, JournalEntry};
use k8s_openapi::api::core::v1::{ConfigMap, Node, Secret};
use k8s_openapi::api::rbac::v1::{ClusterRole, Role, RoleBinding};
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::kube_fixtures::{code, config, create, start};

/// Returns a client for the user `bob`, who has no permissions.
async fn bob(cluster: &Cluster) -> Client {
    let mut config = config(cluster).await;
    config.auth_info.impersonate = Some("bob".to_owned());
    Client::try_from(config).unwrap()
}

#[tokio::test]
async fn the_journal_has_each_request_with_its_answer() {
    let (cluster, maps) = start().await;
    cluster.inject(Fault::lost_reply()).await.unwrap();
    for name in ["a", "a", "b"] {
        drop(create(&maps, name).await);
    }
    drop(maps.watch(&Default::default(), "0").await.unwrap());
    drop(Api::<Node>::all(bob(&cluster).await).get_status("n").await);

    let line = |entry: JournalEntry| {
        let JournalEntry { user, verb, resource, subresource, namespace, name, code, fault, .. } = entry;
        format!("{user} {verb} {resource}/{subresource} {namespace}/{name} {code} {}", fault.unwrap_or_default())
    };
    let expected = [
        "ann create configmaps/ default/a 504 lost-reply",
        "ann create configmaps/ default/a 409 ",
        "ann create configmaps/ default/b 201 ",
        "ann watch configmaps/ default/ 200 ",
        "bob get nodes/status /n 403 ",
    ];
    for (client, expected) in [("", &expected[..]), ("tool", &expected), ("bob", &expected[4..])] {
        assert_eq!(cluster.journal(client).await.unwrap().into_iter().map(line).collect::<Vec<_>>(), expected);
    }
}

async fn derived_role<T: DeserializeOwned>(cluster: &Cluster, client: &str) -> T {
    let parsed = coracle_schema::text::from_yaml(cluster.rbac(client).await.unwrap().as_bytes()).unwrap();
    serde_json::from_value(json!(parsed.value)).unwrap()
}

/// Creates a ConfigMap by apply, lists Secrets, deletes the ConfigMap, and returns the three status codes.
async fn send_three_requests(client: Client) -> [u16; 3] {
    let maps = Api::<ConfigMap>::default_namespaced(client.clone());
    let map = Patch::Apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}}));
    [
        code(maps.patch("a", &PatchParams::apply("tool"), &map).await),
        code(Api::<Secret>::default_namespaced(client).list(&Default::default()).await),
        code(maps.delete("a", &Default::default()).await),
    ]
}

#[tokio::test]
async fn the_derived_role_allows_the_same_requests_and_no_others() {
    let (cluster, maps) = start().await;
    let ann = maps.into_client();
    let bob = bob(&cluster).await;
    assert_eq!([send_three_requests(ann.clone()).await, send_three_requests(bob.clone()).await], [[200; 3], [403; 3]]);

    let role: Role = derived_role(&cluster, "ann").await;
    let rules = json!([
        {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["create", "delete", "patch"]},
        {"apiGroups": [""], "resources": ["secrets"], "verbs": ["list"]},
    ]);
    assert_eq!(json!(role.rules), rules);
    let binding = json!({
        "metadata": {"name": "bob"},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "ann-minimal"},
        "subjects": [{"kind": "User", "name": "bob"}],
    });
    let binding: RoleBinding = serde_json::from_value(binding).unwrap();
    Api::default_namespaced(cluster.client()).create(&Default::default(), &role).await.unwrap();
    Api::default_namespaced(cluster.client()).create(&Default::default(), &binding).await.unwrap();

    assert_eq!(send_three_requests(bob.clone()).await, [200; 3]);
    assert_eq!(code(Api::<ConfigMap>::default_namespaced(bob.clone()).get("a").await), 403);
    assert_eq!(code(Api::<Secret>::namespaced(bob, "kube-system").list(&Default::default()).await), 403);

    Api::<Secret>::all(ann).list(&Default::default()).await.unwrap();
    let wider: ClusterRole = derived_role(&cluster, "ann").await;
    assert_eq!(json!(wider.rules), rules);
    let error = cluster.rbac("anne").await.unwrap_err().to_string();
    assert!(error.contains(r#"no client called "anne""#) && error.contains(r#""ann""#), "{error}");
}
