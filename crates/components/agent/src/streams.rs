//! Serves logs, `exec`, `attach`, `port-forward` and resource usage. The agent listens on no port: it opens one gRPC
//! stream to the API server, which sends its requests over that stream.

mod instance;
mod relay;
mod usage;

use std::time::Duration;

use coracle_api::{Clock, ObjectKey, Revision};
use coracle_client::Backoff;
use coracle_proto::v1::session_request::Purpose;
use coracle_proto::v1::{ExecSession, NodeFrame, SessionEnd, SessionMark, SessionRequest};
use coracle_tunnel::{Content, Session, SessionReceiver, SessionSender, Tunnel};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use prost::Message;

use self::relay::EndOfInput;
use crate::agent::Agent;
use crate::runtime::{Rejection, StreamTarget};

/// How long a session stays open after its client has left, so that the input that it already sent reaches the
/// container.
const LINGER_DURATION: Duration = Duration::from_secs(5);
/// A stream that ends sooner than this counts as a failed attempt, so the back-off keeps growing.
const MIN_HEALTHY_STREAM_DURATION: Duration = Duration::from_secs(10);

/// Keeps the stream open, and never returns.
pub(crate) async fn run(agent: &Agent) {
    if let Some(stream_trigger) = &agent.machine.stream_trigger {
        stream_trigger.notified().await;
    }
    let mut backoff = Backoff::default();
    loop {
        let opened_at = std::time::Instant::now();
        // The future is large. Boxing it keeps the agents small that never open their stream.
        if let Err(error) = Box::pin(serve(agent)).await
            && matches!(error.code, 401 | 403)
            && backoff.is_first_failure()
        {
            tracing::warn!(%error, "cannot serve logs, exec or port-forward");
        }
        if opened_at.elapsed() > MIN_HEALTHY_STREAM_DURATION {
            backoff.reset();
        }
        backoff.wait().await;
    }
}

/// Opens the stream, and serves its sessions until it ends.
async fn serve(agent: &Agent) -> coracle_api::Result<()> {
    let (tunnel, outgoing) = Tunnel::new();
    let name = NodeFrame { session: 0, content: Some(Content::Node(agent.machine.name.clone())) };
    let mut incoming = agent.client.serve_node(futures::stream::iter([name]).chain(outgoing).boxed()).await?;
    let _close_on_drop = tunnel.close_on_drop();
    let mut sessions = FuturesUnordered::new();
    loop {
        tokio::select! {
            frame = incoming.next() => {
                let Some(Ok(frame)) = frame else { return Ok(()) };
                sessions.extend(tunnel.receive(frame).map(|(request, session)| serve_session(agent, request, session)));
            }
            Some(()) = sessions.next() => {}
            () = tunnel.closed() => return Ok(()),
        }
    }
}

/// Serves one session, and tells the API server how it ended.
async fn serve_session(agent: &Agent, request: SessionRequest, Session { receiver, sender }: Session) {
    let abandoned = async {
        sender.ended().await;
        if !matches!(request.purpose, Some(Purpose::Log(_))) {
            Clock::system().sleep(LINGER_DURATION).await;
        }
    };
    tokio::select! {
        biased;
        () = abandoned => {}
        result = handle_request(agent, &request, receiver, &sender) => sender.end(match result {
            Ok(exit_code) => SessionEnd { exit_code, ..SessionEnd::default() },
            Err(error) => SessionEnd { error: format!("{error:#}"), is_refusal: error.is::<Rejection>(), exit_code: 0 },
        }),
    }
}

/// Carries out a request. Returns the exit code of a command, and 0 for any other request.
async fn handle_request(
    agent: &Agent,
    request: &SessionRequest,
    receiver: SessionReceiver,
    sender: &SessionSender,
) -> anyhow::Result<i32> {
    let accept = || sender.send(Content::Accepted(SessionMark {}));
    if let Some(Purpose::Usage(_)) = request.purpose {
        let report = usage::measure_node(agent).await.encode_to_vec();
        accept().await;
        sender.write(Content::Data, &report).await;
        return Ok(0);
    }
    // The API server may have seen a newer status of the pod than the informer has.
    agent.pods.wait_for_revision(Revision(request.pod_revision)).await;
    let pod = agent.pods.get(&ObjectKey::new(&request.namespace, &request.pod));
    let pod = pod.filter(|pod| pod.metadata.uid == request.pod_uid);
    let pod = pod.ok_or_else(|| Rejection(format!("pod {:?} is no longer on this node", request.pod)))?;
    let container = request.container.as_str();
    let runtime = agent.streaming_runtime(&pod, container);
    let target = |instance_id| StreamTarget { pod: &pod, pods: &agent.pods, container, instance_id };
    match &request.purpose {
        Some(Purpose::Log(options)) => {
            let log =
                runtime.container_logs(target(instance::for_logs(&pod, container, options.previous)?), options).await?;
            accept().await;
            relay::copy_log(log, sender).await?;
        }
        Some(Purpose::Exec(command)) => {
            runtime.check_supported("exec")?;
            let process = runtime.exec(target(instance::for_exec(&pod, container)?), command).await?;
            accept().await;
            // Closing a terminal's input would make a runtime such as Docker close its output too.
            let at_end = if command.tty { EndOfInput::Ignore } else { EndOfInput::Close };
            return relay::copy_exec(process, command.stdin, at_end, receiver, sender).await;
        }
        Some(Purpose::Attach(requested)) => {
            let target = target(instance::for_exec(&pod, container)?);
            let spec = pod.spec.all_containers().find(|spec| spec.name == container);
            let spec = spec.ok_or_else(|| Rejection(format!("the pod has no container {container:?}")))?;
            // As under the kubelet, the container's spec decides whether there is an input or a terminal.
            let options = ExecSession { command: Vec::new(), stdin: requested.stdin && spec.stdin, tty: spec.tty };
            let process = runtime.attach(target, &options).await?;
            accept().await;
            let at_end = if spec.stdin_once && !spec.tty { EndOfInput::Close } else { EndOfInput::Detach };
            relay::copy_exec(process, options.stdin, at_end, receiver, sender).await?;
        }
        // Port 0 only asks whether the runtime can forward ports.
        Some(Purpose::Port(0)) => {
            runtime.check_supported("port-forward")?;
            accept().await;
        }
        Some(Purpose::Port(port)) => {
            let connection = runtime.port_forward(&pod, u16::try_from(*port)?).await?;
            accept().await;
            relay::copy_port_forward(connection, receiver, sender).await?;
        }
        Some(Purpose::Usage(_)) | None => {
            anyhow::bail!(Rejection("the node's agent is too old for this request".to_owned()))
        }
    }
    Ok(0)
}
