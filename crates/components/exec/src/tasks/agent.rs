//! A helper's end of its socket to the agent, which is its standard input.

use std::io::stdin;
use std::os::fd::{AsFd, OwnedFd};

use anyhow::Context;
use serde::de::DeserializeOwned;

use crate::protocol::{self, Reply};

/// The descriptors of a reply, or why the request failed.
pub(super) type Response = anyhow::Result<Vec<OwnedFd>>;

pub(super) fn reply(response: &Response) -> anyhow::Result<()> {
    let message: Reply = response.as_ref().map(drop).map_err(|error| format!("{error:#}"));
    let descriptors = Vec::from_iter(response.iter().flatten().map(AsFd::as_fd));
    Ok(protocol::send(stdin().as_fd(), &serde_json::to_string(&message)?, &descriptors)?)
}

/// Answers the request that sets the helper up, and fails if that does.
pub(super) fn serve_first<T: DeserializeOwned>(handle: impl FnOnce(T, Vec<OwnedFd>) -> Response) -> anyhow::Result<()> {
    let (request, descriptors) = protocol::receive(stdin().as_fd())?.context("the agent has gone")?;
    let response = handle(serde_json::from_slice(&request)?, descriptors);
    reply(&response).and(response.map(drop))
}

/// Answers requests until the agent closes the socket.
pub(super) fn serve<T: DeserializeOwned>(handle: impl Fn(T, Vec<OwnedFd>) -> Response) -> anyhow::Result<()> {
    while let Some((request, descriptors)) = protocol::receive(stdin().as_fd())? {
        reply(&handle(serde_json::from_slice(&request)?, descriptors))?;
    }
    Ok(())
}
