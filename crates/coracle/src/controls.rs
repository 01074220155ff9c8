//! Everything that a test can do to a running cluster. Each method is a thin call to the cluster's gRPC API.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Context;
use coracle_api::{ObjectKey, ResourceId};
use coracle_escape::escape_line;
use coracle_kubeconfig::Kubeconfig;
use coracle_proto::v1::change_nodes_request::Target;
use coracle_proto::v1::{self, NodeChange};
use futures::stream::BoxStream;
use serde_json::{Value, json};
use tonic::{Code, Streaming};

use crate::clock::Clock;
use crate::connection::Connection;
use crate::containers::{Containers, PodRule};
use crate::error::{Error, Result};
use crate::explanation::{Explanation, NodeVerdict};
use crate::fault::{Fault, FaultStatus};
use crate::journal::{self, JournalEntry};
use crate::name;
use crate::node::NewNode;
use crate::objects::{self, Wait};
use crate::snapshot::Snapshot;

/// A snapshot is sent in pieces of this size, to stay below the limit on one gRPC message.
const SNAPSHOT_CHUNK_BYTES: usize = 1 << 20;
const SERVICE_ACCOUNTS: ResourceId = ResourceId::of("", "v1", "serviceaccounts");
/// A kubeconfig has no way to renew its token. Tokens expire in real time, so an advance does not shorten this.
const TOKEN_LIFETIME_SECONDS: u32 = 365 * 24 * 3600;

/// An administrator's handle to a cluster, which may run in this process or in another. Clones share one connection.
///
/// A [`Cluster`](crate::Cluster) dereferences to this type, so a test usually calls these methods on the cluster itself.
///
/// # Examples
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> coracle::Result<()> {
/// # let cluster = coracle::Cluster::builder().api_only().start().await?;
/// # let kubeconfig = cluster.kubeconfig();
/// let controls = coracle::Controls::connect(kubeconfig).await?;
/// assert_eq!(controls.get("namespace/default").await?["status"]["phase"], "Active");
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Controls {
    pub(crate) connection: Connection,
}

/// # Connecting and verifying
impl Controls {
    /// Connects with the current context of a kubeconfig, such as the one of `coracle up` or of envtest.
    ///
    /// Its user needs a token or a client certificate. Its namespace is the default for every method.
    pub async fn connect(kubeconfig: impl AsRef<Path>) -> Result<Self> {
        Self::dial(&Kubeconfig::read(kubeconfig.as_ref())?)
    }

    /// Connects as a command does with these values of `--kubeconfig` and `--context`.
    ///
    /// Without a `kubeconfig` it merges the files of `KUBECONFIG`. If that is not set it reads `.coracle/kubeconfig`, or
    /// else `~/.kube/config`, whose current context must then be on this machine.
    pub async fn connect_with(kubeconfig: Option<&Path>, context: Option<&str>) -> Result<Self> {
        Self::dial(&Kubeconfig::find(kubeconfig, context)?)
    }

    pub(crate) fn dial(kubeconfig: &Kubeconfig) -> Result<Self> {
        Ok(Self { connection: Connection::dial(kubeconfig)? })
    }

    /// Fails if a fault or a pod rule has not matched anything yet, or if a `sim.coracle.dev/` annotation was malformed.
    ///
    /// Dropping a [`Cluster`](crate::Cluster) makes the same check, and panics if it fails.
    pub async fn verify(&self) -> Result<()> {
        let response = self.connection.cluster_control().verify(v1::VerifyRequest {}).await?;
        Error::check_mistakes(&response.into_inner().mistakes)
    }
}

/// # Other users
impl Controls {
    /// Writes a kubeconfig for a ServiceAccount, and returns its path. The file lasts as long as this handle or a clone.
    ///
    /// A controller that uses it has only the roles that are bound to the account, as it has in production. `account`
    /// is `NAME` or `NAMESPACE/NAME`, and must exist. Faults and the journal know the client as
    /// `system:serviceaccount:NAMESPACE:NAME`.
    ///
    /// # Examples
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> coracle::Result<()> {
    /// let cluster = coracle::Cluster::builder().api_only().start().await?;
    /// cluster.apply_text("{apiVersion: v1, kind: ServiceAccount, metadata: {name: operator}}").await?;
    /// let kubeconfig = cluster.kubeconfig_for_service_account("operator").await?;
    /// assert!(coracle::Controls::connect(kubeconfig).await?.get("secrets").await.is_err());
    /// # Ok(())
    /// # }
    /// ```
    pub async fn kubeconfig_for_service_account(&self, account: &str) -> Result<PathBuf> {
        self.connection.write_kubeconfig(&self.service_account_credentials(account).await?)
    }

    /// Writes a kubeconfig for an administrator named `user`, and returns its path. It is
    /// [`Cluster::kubeconfig_as`](crate::Cluster::kubeconfig_as) for a cluster that the test has not started.
    pub async fn kubeconfig_for_user(&self, user: &str) -> Result<PathBuf> {
        self.connection.write_kubeconfig(&self.user_credentials(user).await?)
    }

    #[doc(hidden)]
    pub async fn service_account_credentials(&self, account: &str) -> Result<Kubeconfig> {
        let key = name::service_account(account, self.connection.namespace());
        let request = json!({
            "apiVersion": "authentication.k8s.io/v1",
            "kind": "TokenRequest",
            "spec": {"expirationSeconds": TOKEN_LIFETIME_SECONDS},
        });
        let reply = self.connection.client().create_subresource(&SERVICE_ACCOUNTS, &key, "token", &request).await;
        let reply = reply.with_context(|| format!("cannot get a token for the ServiceAccount {key}"))?.value()?;
        let token = reply["status"]["token"].as_str().context("the reply has no token")?.to_owned();
        let user = format!("{}{}:{}", name::SERVICE_ACCOUNT_PREFIX, key.namespace, key.name);
        Ok(Kubeconfig { namespace: Some(key.namespace), ..self.connection.kubeconfig.with_token(user, token) })
    }

    #[doc(hidden)]
    pub async fn user_credentials(&self, user: &str) -> Result<Kubeconfig> {
        let request = v1::IssueTokenRequest { user: user.to_owned() };
        let token = self.connection.server_control().issue_token(request).await?.into_inner().token;
        Ok(self.connection.kubeconfig.with_token(user.to_owned(), token))
    }
}

/// # Objects
impl Controls {
    /// Applies a YAML or JSON file, or each such file directly in a folder, by forced server-side apply.
    ///
    /// A folder with a kustomization is rendered by `kubectl kustomize`. An object that server-side apply cannot take,
    /// such as one with a repeated `env` name, is applied as `kubectl apply` does it.
    ///
    /// Namespaces and CustomResourceDefinitions are applied first, and can be used when this returns. If a file cannot
    /// be read, nothing is applied. If the cluster rejects an object, the objects after it are not applied. Either error
    /// names a file and a line.
    pub async fn apply(&self, path: impl AsRef<Path>) -> Result<()> {
        self.apply_paths(&[path.as_ref().to_owned()]).await
    }

    /// Like [`apply`](Self::apply), for several paths together.
    #[doc(hidden)]
    pub async fn apply_paths(&self, paths: &[PathBuf]) -> Result<()> {
        objects::apply_paths(&self.connection, paths).await
    }

    #[doc(hidden)]
    pub async fn apply_manifests(&self, manifests: Vec<objects::manifest::Manifest>) -> Result<()> {
        objects::apply_all(&self.connection, manifests).await
    }

    /// Like [`apply`](Self::apply), for YAML or JSON in a string.
    pub async fn apply_text(&self, manifests: &str) -> Result<()> {
        objects::apply_text(&self.connection, manifests).await
    }

    /// Reads an object or a list. `reference` is written like the arguments of `kubectl get`.
    ///
    /// `deployment/web` and `deploy/web -n shop` give one object. `pods`, `pods -A` and `pods -l app=web` give a list,
    /// with its objects in `items`. The namespace is the kubeconfig's unless one is named. A list in a namespace that has never
    /// existed is an error.
    ///
    /// # Examples
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> coracle::Result<()> {
    /// let cluster = coracle::Cluster::builder().api_only().start().await?;
    /// cluster.apply_text("{apiVersion: v1, kind: ConfigMap, metadata: {name: web, labels: {app: web}}}").await?;
    /// assert_eq!(cluster.get("configmap/web").await?["metadata"]["namespace"], "default");
    /// assert_eq!(cluster.get("cm -l app=web").await?["items"][0]["metadata"]["name"], "web");
    ///
    /// cluster.delete("configmap/web").await?;
    /// cluster.wait_for_deletion("configmap/web").await?;
    /// # Ok(())
    /// # }
    /// ```
    pub async fn get(&self, reference: &str) -> Result<Value> {
        objects::get(&self.connection, reference).await
    }

    /// Deletes what [`get`](Self::get) would read, without waiting for finalizers or grace periods.
    ///
    /// A selector that has never matched an object is an error.
    pub async fn delete(&self, reference: &str) -> Result<()> {
        objects::delete(&self.connection, reference).await
    }

    /// Waits until what [`get`](Self::get) would read exists and meets `condition`, and returns it.
    ///
    /// The condition sees the newest state after each change, so it may miss a state that passes quickly. It is not
    /// called for a selector that has never matched, because an empty list would meet a condition such as "all are ready".
    pub fn wait_for<'a>(
        &'a self,
        reference: &str,
        condition: impl FnMut(&Value) -> bool + Send + 'a,
    ) -> Wait<'a, Value> {
        Wait::for_condition(&self.connection, reference, condition)
    }

    /// Waits until no object matches `reference`. It fails if none has ever matched, which is probably a typo.
    pub fn wait_for_deletion(&self, reference: &str) -> Wait<'_, ()> {
        Wait::for_deletion(&self.connection, reference)
    }
}

/// # Time
impl Controls {
    /// Returns the cluster's time. That is the system's time, plus all that [`advance`](Self::advance) has skipped.
    pub async fn now(&self) -> Result<SystemTime> {
        let time = self.connection.cluster_control().get_clock(v1::GetClockRequest {}).await?.into_inner().time;
        let parsed = time.parse::<jiff::Timestamp>().and_then(SystemTime::try_from);
        Ok(parsed.context("cannot read the cluster's time")?)
    }

    /// Advances the cluster's clock, firing each timer in turn. Healthy nodes stay healthy.
    ///
    /// The built-in components finish their work at each timer, so an advance by zero just waits for them. The
    /// controller under test takes part only through a [`clock`](Self::clock). Use [`settle`](Self::settle) to wait for it.
    ///
    /// # Examples
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> coracle::Result<()> {
    /// let cluster = coracle::Cluster::builder().nodes(1).start().await?;
    /// let before = cluster.now().await?;
    /// cluster.advance(Duration::from_secs(3600)).await?;
    /// assert!(cluster.now().await? >= before + Duration::from_secs(3600));
    /// # Ok(())
    /// # }
    /// ```
    pub async fn advance(&self, by: Duration) -> Result<()> {
        let request = v1::AdvanceClockRequest { milliseconds: milliseconds(by) };
        self.connection.cluster_control().advance_clock(request).await.map_err(Error::from_control_status)?;
        Ok(())
    }

    /// Returns a clock that follows the cluster's, so that [`advance`](Self::advance) fires a controller's own timers.
    ///
    /// It is kept in step by a task on the caller's runtime.
    pub async fn clock(&self) -> Result<Clock> {
        Clock::follow(&self.connection).await
    }

    /// Opens the call behind [`clock`](Self::clock), for `coracle clock follow`.
    #[doc(hidden)]
    pub async fn follow_clock(
        &self,
        reports: BoxStream<'static, v1::FollowClockRequest>,
    ) -> Result<Streaming<v1::FollowClockResponse>> {
        self.connection.follow_clock(reports).await
    }

    /// Waits until the built-in components have nothing to do and no client has written for 250 ms.
    ///
    /// After ten seconds it fails, with an error that says which client keeps writing which object. Writes of Leases and
    /// of nodes' status do not count.
    pub async fn settle(&self) -> Result<()> {
        self.send_settle(v1::SettleRequest::default()).await
    }

    /// Like [`settle`](Self::settle), with your own quiet period and timeout. Both are real time.
    pub async fn settle_with(&self, quiet: Duration, timeout: Duration) -> Result<()> {
        let quiet_milliseconds = Some(milliseconds(quiet));
        let timeout_milliseconds = Some(milliseconds(timeout));
        self.send_settle(v1::SettleRequest { quiet_milliseconds, timeout_milliseconds }).await
    }

    async fn send_settle(&self, request: v1::SettleRequest) -> Result<()> {
        let outcome = self.connection.cluster_control().settle(request).await;
        self.explain_timeout(outcome.map(drop)).await
    }

    /// Waits until a client has an open watch on each of `kinds`, or on anything if there are none.
    ///
    /// A controller that is still starting writes nothing, so [`settle`](Self::settle) does not wait for it. `client` is
    /// a user name, the program in a user agent, or empty for anyone. A kind is written like `Pod` or
    /// `deployments.apps`. It fails after 30 seconds.
    pub async fn wait_for_watch(&self, client: &str, kinds: &[&str]) -> Result<()> {
        self.wait_for_watch_with(client, kinds, objects::DEFAULT_TIMEOUT).await
    }

    /// Like [`wait_for_watch`](Self::wait_for_watch), with your own timeout in real time.
    pub async fn wait_for_watch_with(&self, client: &str, kinds: &[&str], timeout: Duration) -> Result<()> {
        let request = v1::WaitForWatchRequest {
            client: client.to_owned(),
            kinds: kinds.iter().copied().map(str::to_owned).collect(),
            timeout_milliseconds: Some(milliseconds(timeout)),
        };
        let outcome = self.connection.server_control().wait_for_watch(request).await;
        self.explain_timeout(outcome.map(drop)).await
    }

    async fn explain_timeout(&self, outcome: tonic::Result<()>) -> Result<()> {
        match outcome {
            Err(status) if status.code() == Code::DeadlineExceeded => {
                Err(journal::with_recent_errors(&self.connection, status.message()).await)
            }
            outcome => Ok(outcome?),
        }
    }
}

/// # Faults and the journal
impl Controls {
    /// Injects a fault. The kit's own requests are never affected. See [`Fault`] for an example.
    pub async fn inject(&self, fault: Fault) -> Result<()> {
        self.connection.server_control().inject_fault(fault.0).await?;
        Ok(())
    }

    /// Starts a mix of faults that any correct controller must survive, and returns its seed.
    ///
    /// It affects every client except the kit and Coracle's components. With `None` it picks a seed. The seed is also
    /// printed to standard error, so that a failed test shows how to repeat the run.
    pub async fn chaos(&self, seed: impl Into<Option<u64>>) -> Result<u64> {
        let request = v1::StartChaosRequest { seed: seed.into() };
        let seed = self.connection.server_control().start_chaos(request).await?.into_inner().seed;
        eprintln!("coracle: chaos with seed {seed}");
        Ok(seed)
    }

    /// Lists the faults since they were last cleared, with how often each has matched and has been injected.
    ///
    /// The oldest comes first, and those of chaos come last. A fault that is exhausted stays in the list.
    pub async fn faults(&self) -> Result<Vec<FaultStatus>> {
        let response = self.connection.server_control().list_faults(v1::ListFaultsRequest {}).await?;
        Ok(response.into_inner().faults.into_iter().map(FaultStatus::from_proto).collect())
    }

    /// Removes every fault, stops chaos, and releases delayed requests and watch events.
    ///
    /// It then fails if a fault for some client, verb, kind, name or [`nth`](Fault::nth) match never matched.
    pub async fn clear_faults(&self) -> Result<()> {
        let cleared = self.connection.server_control().clear_faults(v1::ClearFaultsRequest {}).await?;
        Error::check_mistakes(&cleared.into_inner().unmatched)
    }

    /// Returns a client's requests, including rejected ones, in the order in which they were answered.
    ///
    /// `client` is a user name, the program in a user agent, or empty for everyone. The requests of the kit and of
    /// Coracle's components are left out. A client that has made no request is an error. The cluster keeps its last
    /// 20,000 requests.
    ///
    /// # Examples
    ///
    /// ```
    /// use k8s_openapi::api::core::v1::Secret;
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> coracle::Result<()> {
    /// let cluster = coracle::Cluster::builder().api_only().start().await?;
    /// let secrets = kube::Api::<Secret>::default_namespaced(cluster.client_as("operator"));
    /// assert!(secrets.get("absent").await.is_err());
    ///
    /// let requests = cluster.journal("operator").await?;
    /// assert_eq!((requests[0].verb.as_str(), requests[0].code), ("get", 404));
    /// assert!(cluster.rbac("operator").await?.contains("secrets"));
    /// # Ok(())
    /// # }
    /// ```
    pub async fn journal(&self, client: &str) -> Result<Vec<JournalEntry>> {
        journal::read(&self.connection, client).await
    }

    /// Returns the summary of failed requests with which a wait's error ends, or `None` if no request has failed.
    #[doc(hidden)]
    pub async fn failed_requests(&self, client: &str) -> Result<Option<String>> {
        Ok(journal::summarize_errors(&self.journal(client).await?))
    }

    /// Returns, as YAML, a role that allows every request that the client has made, and those that a restart will add.
    ///
    /// It has `bind` or `escalate` only if the client has granted permissions that the role does not hold.
    /// It is a Role if the requests were all in one namespace, and otherwise a ClusterRole. Its name is `CLIENT-minimal`.
    pub async fn rbac(&self, client: &str) -> Result<String> {
        let request = v1::DeriveRoleRequest { client: client.to_owned() };
        Ok(self.connection.server_control().derive_role(request).await?.into_inner().yaml)
    }
}

/// # Snapshots
impl Controls {
    /// Saves the cluster's objects at one revision, with their uids and status. Secrets are included.
    pub async fn snapshot(&self) -> Result<Snapshot> {
        let mut chunks = self.connection.server_control().take_snapshot(v1::TakeSnapshotRequest {}).await?.into_inner();
        let mut bytes = Vec::new();
        while let Some(part) = chunks.message().await? {
            bytes.extend(part.chunk);
        }
        Ok(Snapshot::new(String::from_utf8(bytes).context("the server sent a damaged snapshot")?))
    }

    /// Stores a snapshot's objects as they were saved, replacing any objects of the same name. It deletes nothing.
    ///
    /// If one object is rejected, none is stored. If the snapshot was taken at a later time than this cluster's, the
    /// clock advances to that time. A warning is printed for each object that will not last, such as one whose owner is
    /// missing.
    pub async fn restore(&self, snapshot: &Snapshot) -> Result<()> {
        let chunks = snapshot.as_str().as_bytes().chunks(SNAPSHOT_CHUNK_BYTES);
        let chunks: Vec<_> = chunks.map(|chunk| v1::RestoreSnapshotRequest { chunk: chunk.to_vec() }).collect();
        let restored = self.connection.server_control().restore_snapshot(futures::stream::iter(chunks)).await;
        let rejected = |status| Error::new(format_args!("cannot restore {}: {}", snapshot.source, Error::from(status)));
        for warning in restored.map_err(rejected)?.into_inner().warnings {
            eprintln!("warning: {}", escape_line(warning));
        }
        Ok(())
    }
}

/// # Services and their webhooks
///
/// A Service is named `NAMESPACE/NAME`, or `NAMESPACE/NAME:PORT` for one of its ports. It need not exist yet.
impl Controls {
    /// Sends the API server's calls to a Service, such as those to its webhooks, to a loopback address.
    ///
    /// `address` is a [`SocketAddr`](std::net::SocketAddr), or text such as `127.0.0.1:9443`. The program there needs a
    /// certificate for `NAME.NAMESPACE.svc` that the webhook's `caBundle` trusts.
    pub async fn map_service(&self, service: &str, address: impl ToString) -> Result<()> {
        self.set_service_target(service, v1::map_service_request::Target::Address(address.to_string())).await
    }

    /// Makes the admission webhooks of a Service allow every request unchanged, without being called.
    ///
    /// # Examples
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> coracle::Result<()> {
    /// let cluster = coracle::Cluster::builder().api_only().start().await?;
    /// cluster.admit_all("cert-manager/cert-manager-webhook").await?;
    /// # Ok(())
    /// # }
    /// ```
    pub async fn admit_all(&self, service: &str) -> Result<()> {
        self.set_service_target(service, v1::map_service_request::Target::AdmitAll(v1::AdmitAll {})).await
    }

    /// Undoes [`map_service`](Self::map_service) or [`admit_all`](Self::admit_all). It fails if neither is in force.
    pub async fn reset_service(&self, service: &str) -> Result<()> {
        self.connection.server_control().reset_service(v1::ResetServiceRequest { service: service.to_owned() }).await?;
        Ok(())
    }

    async fn set_service_target(&self, service: &str, target: v1::map_service_request::Target) -> Result<()> {
        let request = v1::MapServiceRequest { service: service.to_owned(), target: Some(target) };
        self.connection.server_control().map_service(request).await?;
        Ok(())
    }
}

/// # Simulated nodes
///
/// A node is named `NAME` or `node/NAME`.
impl Controls {
    /// Starts a simulated machine, and returns once its node can take pods.
    pub async fn add_node(&self, node: NewNode) -> Result<()> {
        let request = v1::AddNodeRequest { name: name::node(&node.0.name), ..node.0 };
        self.connection.cluster_control().add_node(request).await?;
        Ok(())
    }

    /// Stops a node as a power cut would.
    ///
    /// Its Node object changes only after the node monitor's grace period. Use [`advance`](Self::advance) to skip that.
    ///
    /// # Examples
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> coracle::Result<()> {
    /// let cluster = coracle::Cluster::builder().nodes(2).start().await?;
    /// cluster.stop_node("node01").await?;
    /// cluster.advance(Duration::from_secs(60)).await?;
    /// assert_eq!(cluster.get("node/node01").await?["spec"]["taints"][0]["key"], "node.kubernetes.io/unreachable");
    /// # Ok(())
    /// # }
    /// ```
    pub async fn stop_node(&self, name: &str) -> Result<()> {
        self.change_nodes(Target::Node(name::node(name)), NodeChange::Stop).await
    }

    /// Does [`stop_node`](Self::stop_node) to every node of a zone at once.
    pub async fn stop_zone(&self, zone: &str) -> Result<()> {
        self.change_nodes(Target::Zone(zone.to_owned()), NodeChange::Stop).await
    }

    /// Disconnects a node from the API server. Its containers keep running, but its requests fail and its watches stall.
    pub async fn partition_node(&self, name: &str) -> Result<()> {
        self.change_nodes(Target::Node(name::node(name)), NodeChange::Partition).await
    }

    /// Does [`partition_node`](Self::partition_node) to every node of a zone at once.
    pub async fn partition_zone(&self, zone: &str) -> Result<()> {
        self.change_nodes(Target::Zone(zone.to_owned()), NodeChange::Partition).await
    }

    /// Brings back a stopped or partitioned node. If it was stopped, its containers have exited with code 255.
    pub async fn restore_node(&self, name: &str) -> Result<()> {
        self.change_nodes(Target::Node(name::node(name)), NodeChange::Restore).await
    }

    /// Does [`restore_node`](Self::restore_node) to every node of a zone at once.
    pub async fn restore_zone(&self, zone: &str) -> Result<()> {
        self.change_nodes(Target::Zone(zone.to_owned()), NodeChange::Restore).await
    }

    /// Stops a node and removes it from the machine inventory. The node controller deletes it once it is unreachable.
    pub async fn remove_node(&self, name: &str) -> Result<()> {
        self.change_nodes(Target::Node(name::node(name)), NodeChange::Remove).await
    }

    /// Does [`remove_node`](Self::remove_node) to every node of a zone at once.
    pub async fn remove_zone(&self, zone: &str) -> Result<()> {
        self.change_nodes(Target::Zone(zone.to_owned()), NodeChange::Remove).await
    }

    async fn change_nodes(&self, target: Target, change: NodeChange) -> Result<()> {
        let request = v1::ChangeNodesRequest { target: Some(target), change: change.into() };
        self.connection.cluster_control().change_nodes(request).await?;
        Ok(())
    }
}

/// # Pods and simulated containers
impl Controls {
    /// Selects the main containers of a pod: `NAME`, `NAMESPACE/NAME`, `pod/NAME` or `pod/NAME -n NAMESPACE`.
    pub fn containers(&self, pod: &str) -> Containers {
        let ObjectKey { namespace, name: pod } = name::pod(pod, self.connection.namespace());
        Containers::new(self.connection.clone(), namespace, pod)
    }

    /// Scripts every container that matches the rule, now or later.
    ///
    /// A later rule overrides an earlier one, and a pod's own annotations override all rules.
    pub async fn add_pod_rule(&self, rule: PodRule) -> Result<()> {
        self.connection.cluster_control().add_pod_rule(rule.0).await?;
        Ok(())
    }

    /// Removes every rule that [`add_pod_rule`](Self::add_pod_rule) added. It then fails if one never matched.
    pub async fn clear_pod_rules(&self) -> Result<()> {
        let cleared = self.connection.cluster_control().clear_pod_rules(v1::ClearPodRulesRequest {}).await?;
        Error::check_mistakes(&cleared.into_inner().unmatched)
    }

    /// Runs the scheduler's rules on every node, for a pod that is named as for [`containers`](Self::containers).
    ///
    /// A pod that is already bound is treated as if it were taken off its node and scheduled again now.
    pub async fn why(&self, pod: &str) -> Result<Explanation> {
        let ObjectKey { namespace, name: pod } = name::pod(pod, self.connection.namespace());
        let response =
            self.connection.cluster_control().explain_pod(v1::ExplainPodRequest { namespace, pod }).await?.into_inner();
        let verdict = |v1::NodeVerdict { node, refusals, scores }| NodeVerdict { node, refusals, scores };
        Ok(Explanation {
            node: Some(response.node).filter(|node| !node.is_empty()),
            summary: response.summary,
            nodes: response.nodes.into_iter().map(verdict).collect(),
        })
    }
}

impl fmt::Debug for Controls {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Controls").finish_non_exhaustive()
    }
}

/// Rounds up, so that a very short duration does not become zero.
fn milliseconds(duration: Duration) -> u64 {
    duration.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
}
