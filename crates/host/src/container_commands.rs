//! Validates a `ChangeContainer` request, and passes its command to the simulated containers of the pod.

use coracle_agent::ContainerCommand;
use coracle_objects::{Pod, View};
use coracle_proto::v1::{ChangeContainerRequest, ContainerChange};
use tonic::{Result, Status};

use crate::errors::list_names;
use crate::machines::Machines;

/// Gives the command to the containers that the request names. A command to exit applies only to those that are
/// running.
pub(crate) fn send(machines: &Machines, pod: &Pod, request: &ChangeContainerRequest) -> Result<()> {
    let command = parse_command(request)?;
    let key = pod.key();
    let mut names = container_names(pod, &request.container)?;
    let not_scheduled = || Status::failed_precondition(format!("the pod {key} is not on a node yet"));
    let simulation = machines.simulation(pod.node().ok_or_else(not_scheduled)?)?;
    if pod.is_finished() {
        return Err(Status::failed_precondition(format!("the pod {key} has finished")));
    }
    if !matches!(command, ContainerCommand::Ready(_)) {
        let statuses = || pod.status.all_container_statuses();
        let requested = list_names(names.iter().copied());
        names.retain(|name| statuses().any(|status| status.name == **name && status.state.running.is_some()));
        if names.is_empty() {
            return Err(Status::failed_precondition(format!("not running in the pod {key}: {requested}")));
        }
    }
    names.into_iter().for_each(|name| simulation.send_command(&pod.metadata.uid, name, command));
    Ok(())
}

fn parse_command(request: &ChangeContainerRequest) -> Result<ContainerCommand> {
    let bad_code = |_| Status::invalid_argument("an exit code is from 0 to 255");
    match request.change() {
        ContainerChange::Unspecified => Err(Status::invalid_argument("change is required")),
        ContainerChange::Exit => request.exit_code.try_into().map(ContainerCommand::Exit).map_err(bad_code),
        ContainerChange::OutOfMemory => Ok(ContainerCommand::OutOfMemory),
        ContainerChange::Ready => Ok(ContainerCommand::Ready(true)),
        ContainerChange::Unready => Ok(ContainerCommand::Ready(false)),
    }
}

/// Returns the container with this name or, if the name is empty, the pod's regular containers.
fn container_names<'a>(pod: &'a Pod, name: &str) -> Result<Vec<&'a String>> {
    if name.is_empty() {
        return Ok(pod.spec.containers.iter().map(|container| &container.name).collect());
    }
    let all = || pod.spec.all_containers().map(|container| &container.name);
    all().find(|candidate| *candidate == name).map(|found| vec![found]).ok_or_else(|| {
        Status::not_found(format!("the pod {} has no container {name:?}; it has {}", pod.key(), list_names(all())))
    })
}
