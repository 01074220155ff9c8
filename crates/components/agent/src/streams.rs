//! The stream that the agent dials out, on which the API server asks for logs, commands and ports.

mod console;
mod relay;
mod subject;

use std::time::Duration;

use coracle_api::{Clock, ObjectKey, Revision};
use coracle_client::Backoff;
use coracle_proto::v1::session_request::Purpose;
use coracle_proto::v1::{NodeFrame, SessionEnd, SessionMark, SessionRequest};
use coracle_tunnel::{Content, Session, SessionReceiver, SessionSender, Tunnel};
use futures::StreamExt;
use futures::stream::FuturesUnordered;

pub use self::console::{Console, Log, Output, Process, Subject};
use crate::Agent;
use crate::runtime::Refusal;

/// How long what a departed client sent may take to reach its container.
const LINGER: Duration = Duration::from_secs(5);
/// A stream that ends sooner than this counts as a failed try.
const SETTLED: Duration = Duration::from_secs(10);

pub(crate) async fn run(agent: &Agent) {
    if let Some(summons) = &agent.machine.summons {
        summons.notified().await;
    }
    let mut backoff = Backoff::default();
    loop {
        let began = std::time::Instant::now();
        // Boxed, so that an agent that is never summoned stays small.
        if let Err(error) = Box::pin(serve(agent)).await
            && matches!(error.code, 401 | 403)
            && backoff.is_first_failure()
        {
            tracing::warn!(%error, "cannot serve logs, exec or port-forward");
        }
        if began.elapsed() > SETTLED {
            backoff.reset();
        }
        backoff.wait().await;
    }
}

async fn serve(agent: &Agent) -> coracle_api::Result<()> {
    let (tunnel, outgoing) = Tunnel::new();
    let name = NodeFrame { session: 0, content: Some(Content::Node(agent.machine.name.clone())) };
    let mut incoming = agent.client.serve_node(futures::stream::iter([name]).chain(outgoing).boxed()).await?;
    let (_closing, mut sessions) = (tunnel.close_on_drop(), FuturesUnordered::new());
    loop {
        tokio::select! {
            frame = incoming.next() => {
                let Some(Ok(frame)) = frame else { return Ok(()) };
                sessions.extend(tunnel.receive(frame).map(|(request, session)| attend(agent, request, session)));
            }
            Some(()) = sessions.next() => {}
            () = tunnel.closed() => return Ok(()),
        }
    }
}

async fn attend(agent: &Agent, request: SessionRequest, Session { receiver, sender }: Session) {
    let abandoned = async {
        sender.ended().await;
        if !matches!(request.purpose, Some(Purpose::Log(_))) {
            Clock::system().sleep(LINGER).await;
        }
    };
    tokio::select! {
        biased;
        () = abandoned => {}
        outcome = carry_out(agent, &request, receiver, &sender) => sender.end(match outcome {
            Ok(exit_code) => SessionEnd { exit_code, ..SessionEnd::default() },
            Err(error) => SessionEnd { error: format!("{error:#}"), is_refusal: error.is::<Refusal>(), exit_code: 0 },
        }),
    }
}

/// Gives the exit code, if there is a command.
async fn carry_out(
    agent: &Agent,
    request: &SessionRequest,
    receiver: SessionReceiver,
    sender: &SessionSender,
) -> anyhow::Result<i32> {
    agent.pods.wait_for_revision(Revision(request.pod_revision)).await;
    let pod = agent.pods.get(&ObjectKey::new(&request.namespace, &request.pod));
    let pod = pod.filter(|pod| pod.metadata.uid == request.pod_uid);
    let pod = pod.ok_or_else(|| Refusal(format!("pod {:?} is no longer on this node", request.pod)))?;
    let (console, container): (&dyn Console, _) = (&*agent.runtime, request.container.as_str());
    let subject = |run| Subject { pod: &pod, pods: &agent.pods, container, run };
    let accept = || sender.send(Content::Accepted(SessionMark {}));
    match &request.purpose {
        Some(Purpose::Log(wanted)) => {
            let log = console.log(subject(subject::logged(&pod, container, wanted.previous)?), wanted).await?;
            accept().await;
            relay::log(log, sender).await?;
        }
        Some(Purpose::Exec(command)) => {
            console.admits("exec")?;
            let process = console.exec(subject(subject::running(&pod, container)?), command).await?;
            accept().await;
            return relay::process(process, command, receiver, sender).await;
        }
        Some(Purpose::Port(0)) => {
            console.admits("port-forward")?;
            accept().await;
        }
        Some(Purpose::Port(port)) => {
            let connection = console.dial(&pod, u16::try_from(*port)?).await?;
            accept().await;
            relay::connection(connection, receiver, sender).await?;
        }
        None => anyhow::bail!(Refusal("the node's agent is too old for this request".to_owned())),
    }
    Ok(0)
}
