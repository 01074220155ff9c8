//! Asks signers for the certificates of a pod's `podCertificate` projections, and for new ones when they are due.

mod key;
mod request;
mod rsa;

use std::time::Duration;

use coracle_api::{Gate, Result, Time, Version};
use coracle_client::{Informer, RawObject, Selection, Subscription, WorkQueue};
use coracle_objects::{PartialObjectMetadata, Pod, Resource, View};

use self::request::{Answer, RESOURCE};
use crate::agent::Agent;
use crate::pod_certificates::{Credential, ProjectionKey};

/// A request that was deleted without an answer is replaced no sooner than this after it was made.
const REPLACEMENT_DELAY: Duration = Duration::from_secs(600);
/// A refresh is overdue this long after `beginRefreshAt`.
const OVERDUE_AFTER: Duration = Duration::from_secs(600);
const RETRY_DELAY: Duration = Duration::from_secs(10);

/// The progress of each of a pod's projections.
pub(super) struct CertificateRequests {
    projections: Vec<Projection>,
    watch: Option<Subscription>,
}

struct Projection {
    key: ProjectionKey,
    state: State,
    /// Why the volume cannot be mounted, if it cannot.
    problem: Option<String>,
    /// The time, reason and message of each warning to record unless a new certificate comes first.
    warnings: Vec<(Time, &'static str, &'static str)>,
}

enum State {
    /// The next request is due at this time.
    Due(Time),
    /// The request of this name waits for its signer. `key` is its private key in PEM.
    Pending { name: String, key: String, replaceable_at: Time },
    /// No further request is made.
    Final,
}

/// Selects the pod's requests. A node may read only those that name it.
fn selection(pod: &Pod) -> Selection {
    let field_selector = format!("spec.nodeName={},spec.podName={}", pod.spec.node_name, pod.metadata.name);
    Selection { namespace: pod.metadata.namespace.clone(), field_selector, ..Selection::default() }
}

impl CertificateRequests {
    pub(super) fn new(pod: &Pod) -> Self {
        let mut projections = Vec::new();
        for volume in &pod.spec.volumes {
            let sources = volume.projected.sources.iter().flatten().enumerate();
            projections.extend(sources.filter(|(_, source)| source.pod_certificate.is_some()).map(|(index, _)| {
                Projection {
                    key: ProjectionKey { pod_uid: pod.metadata.uid.clone(), volume: volume.name.clone(), index },
                    state: State::Due(Time::default()),
                    problem: Some("credential bundle is not issued yet".to_owned()),
                    warnings: Vec::new(),
                }
            }));
        }
        Self { projections, watch: None }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.projections.is_empty()
    }

    /// Returns why a volume cannot be mounted yet, or `None` if it has all its certificates.
    pub(super) fn problem_of(&self, volume: &str) -> Option<String> {
        self.projections.iter().filter(|each| each.key.volume == volume).find_map(|each| each.problem.clone())
    }

    /// Reads the signers' answers and makes the requests that are due. Returns when to do so again.
    pub(super) async fn sync(&mut self, agent: &Agent, queue: &WorkQueue, pod: &Pod) -> Result<Option<Time>> {
        let profile = agent.profile;
        if !(profile.is_at_least(Version::V1_35)
            && profile.has(Gate::PodCertificateRequest)
            && profile.enables_api(&RESOURCE))
        {
            let problem = "PodCertificateRequests are not served";
            self.projections.iter_mut().for_each(|each| each.problem = Some(problem.to_owned()));
            return Ok(None);
        }
        self.watch.get_or_insert_with(|| {
            let queue = queue.clone();
            let key = pod.key();
            Informer::<PartialObjectMetadata>::start(&agent.client, RESOURCE, selection(pod))
                .on_change(move |_, _| queue.add(key.clone()))
        });
        // In a cache that lags, a new request would look as if it had been deleted.
        let is_waiting = self.projections.iter().any(|each| matches!(each.state, State::Pending { .. }));
        let requests = if is_waiting { agent.client.list(&RESOURCE, selection(pod)).await? } else { Vec::new() };
        let now = agent.clock.now();
        for projection in &mut self.projections {
            projection.read_answer(agent, pod, &requests)?;
            if matches!(projection.state, State::Due(at) if at <= now) {
                projection.request(agent, pod, now).await;
            }
            for (_, reason, message) in projection.warnings.extract_if(.., |(at, ..)| *at <= now) {
                agent.recorder.warning(pod.reference(), reason, message);
            }
        }
        Ok(self.projections.iter().filter_map(|each| each.next_sync_time(now)).min())
    }
}

impl Projection {
    fn read_answer(&mut self, agent: &Agent, pod: &Pod, requests: &[RawObject]) -> Result<()> {
        let State::Pending { name, key, replaceable_at } = &self.state else { return Ok(()) };
        let Some(found) = requests.iter().find(|each| each.key.name == *name) else {
            self.state = State::Due(*replaceable_at);
            return Ok(());
        };
        match request::answer(&found.value()?) {
            None => {}
            Some(Answer::Issued { chain, refresh_at, not_after }) => {
                agent.pod_certificates.insert(self.key.clone(), Credential { key: key.clone(), chain });
                self.state = State::Due(refresh_at);
                self.problem = None;
                self.warnings = vec![
                    (refresh_at + OVERDUE_AFTER, "CertificateOverdueForRefresh", "PodCertificate refresh overdue"),
                    (not_after, "CertificateExpired", "PodCertificate expired"),
                ];
            }
            Some(Answer::Refused { outcome, detail }) => {
                let problem = format!("PodCertificateRequest was permanently {}: {detail}", outcome.to_lowercase());
                agent.recorder.warning(pod.reference(), &outcome, &problem);
                self.state = State::Final;
                self.problem = Some(problem);
                self.warnings.clear();
            }
        }
        Ok(())
    }

    /// Makes a request. A failure is no error of the sync, which must still be able to stop the pod.
    async fn request(&mut self, agent: &Agent, pod: &Pod, now: Time) {
        if pod.metadata.is_deleting() {
            self.state = State::Final;
            return;
        }
        match request::create(agent, pod, &self.key).await {
            Ok((name, key)) => self.state = State::Pending { name, key, replaceable_at: now + REPLACEMENT_DELAY },
            Err(error) => {
                tracing::warn!(pod = %pod.key(), "cannot create a PodCertificateRequest: {error:#}");
                self.state = State::Due(now + RETRY_DELAY);
            }
        }
    }

    fn next_sync_time(&self, now: Time) -> Option<Time> {
        let due = match self.state {
            State::Due(at) => Some(at),
            // The watch does not see a request that is deleted before the watch has started.
            State::Pending { replaceable_at, .. } => Some(replaceable_at).filter(|at| *at > now),
            State::Final => None,
        };
        self.warnings.iter().map(|(at, ..)| *at).chain(due).min()
    }
}
