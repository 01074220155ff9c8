//! Tests of flow control and of the ways in which sessions end.

use coracle_proto::v1::{NodeFrame, SessionEnd, SessionRequest};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};

use super::*;
use crate::slot::MAX_CREDITS;

/// The two ends of a tunnel. Frames move between them only when a test calls `deliver`.
struct TunnelPair {
    ends: [(Tunnel, BoxStream<'static, NodeFrame>); 2],
}

impl TunnelPair {
    fn new() -> Self {
        Self { ends: [Tunnel::new(), Tunnel::new()].map(|(tunnel, frames)| (tunnel, frames.boxed())) }
    }

    /// Moves all queued frames to the other end, and returns the last session that they opened.
    fn deliver(&mut self) -> Option<Session> {
        let mut opened = None;
        for from in [0, 1] {
            while let Some(Some(frame)) = self.ends[from].1.next().now_or_never() {
                opened = self.ends[1 - from].0.receive(frame).or(opened);
            }
        }
        opened.map(|(_, session)| session)
    }

    fn session(&mut self) -> (Session, Session) {
        (self.ends[0].0.open(SessionRequest::default()).unwrap(), self.deliver().unwrap())
    }
}

fn try_send(session: &Session, byte: u8) -> bool {
    session.sender.send(Content::Data(vec![byte])).now_or_never().is_some()
}

fn next(session: &mut Session) -> Result<Content, SessionEnd> {
    session.receiver.next().now_or_never().unwrap()
}

#[test]
fn a_session_that_is_not_read_stops_its_own_writer_and_no_other() {
    let mut pair = TunnelPair::new();
    let (mut slow, slow_node) = pair.session();
    let (mut quick, quick_node) = pair.session();
    let mut sent = 0;
    for byte in 0..100 {
        sent += usize::from(try_send(&slow_node, byte));
        assert!(try_send(&quick_node, byte));
        pair.deliver();
        assert_eq!(next(&mut quick), Ok(Content::Data(vec![byte])));
    }
    assert_eq!(sent, MAX_CREDITS);

    let end = SessionEnd { exit_code: 3, ..SessionEnd::default() };
    slow_node.sender.end(end.clone());
    pair.deliver();
    (0..MAX_CREDITS as u8).for_each(|byte| assert_eq!(next(&mut slow), Ok(Content::Data(vec![byte]))));
    assert_eq!(next(&mut slow), Err(end));
}

#[test]
fn a_violation_of_flow_control_closes_the_tunnel() {
    for frames in [
        vec![Content::Data(vec![0]); MAX_CREDITS + 1],
        vec![Content::Data(vec![0; CHUNK_BYTES + 1])],
        vec![Content::Credits(1)],
    ] {
        let mut pair = TunnelPair::new();
        let _session = pair.session();
        let server = &pair.ends[0].0;
        for content in frames {
            assert!(!server.is_closed());
            server.receive(NodeFrame { session: 1, content: Some(content) });
        }
        assert!(server.is_closed());
    }
}

#[test]
fn sessions_are_limited_until_one_is_dropped_and_all_break_with_the_stream() {
    let mut pair = TunnelPair::new();
    let mut sessions: Vec<_> = (0..MAX_SESSIONS).map(|_| pair.session()).collect();
    assert!(pair.ends[0].0.open(SessionRequest::default()).is_none());
    let (dropped, mut abandoned) = sessions.pop().unwrap();
    drop(dropped);
    let (mut last, _node) = pair.session();
    assert!(next(&mut abandoned).unwrap_err().error.contains("abandoned"));
    drop(pair);
    assert!(next(&mut last).unwrap_err().error.contains("was lost"));
}
