//! Checking and carrying out an order to a pod's containers.

use coracle_agent::ContainerCommand;
use coracle_objects::{Pod, View};
use coracle_proto::v1::{ChangeContainerRequest, ContainerChange};
use tonic::{Result, Status};

use super::machines::Machines;

pub(super) fn change(machines: &Machines, pod: &Pod, request: &ChangeContainerRequest) -> Result<()> {
    let (order, key) = (order(request)?, pod.key());
    let mut names = named(pod, &request.container)?;
    let waiting = || Status::failed_precondition(format!("the pod {key} is not on a node yet"));
    let simulation = machines.simulation(pod.node().ok_or_else(waiting)?)?;
    if pod.is_finished() {
        return Err(Status::failed_precondition(format!("the pod {key} has finished")));
    }
    if !matches!(order, ContainerCommand::Ready(_)) {
        let statuses = || pod.status.init_container_statuses.iter().chain(&pod.status.container_statuses);
        let asked = super::listing(names.iter().copied());
        names.retain(|name| statuses().any(|it| it.name == **name && it.state.running.is_some()));
        if names.is_empty() {
            return Err(Status::failed_precondition(format!("not running in the pod {key}: {asked}")));
        }
    }
    names.into_iter().for_each(|name| simulation.send_command(&pod.metadata.uid, name, order));
    Ok(())
}

fn order(request: &ChangeContainerRequest) -> Result<ContainerCommand> {
    let bad_code = |_| Status::invalid_argument("an exit code is from 0 to 255");
    match request.change() {
        ContainerChange::Unspecified => Err(Status::invalid_argument("change is required")),
        ContainerChange::Exit => request.exit_code.try_into().map(ContainerCommand::Exit).map_err(bad_code),
        ContainerChange::OutOfMemory => Ok(ContainerCommand::OutOfMemory),
        ContainerChange::Ready => Ok(ContainerCommand::Ready(true)),
        ContainerChange::Unready => Ok(ContainerCommand::Ready(false)),
    }
}

/// The container of that name, or without one the main containers.
fn named<'a>(pod: &'a Pod, name: &str) -> Result<Vec<&'a String>> {
    if name.is_empty() {
        return Ok(pod.spec.containers.iter().map(|it| &it.name).collect());
    }
    let all = || pod.spec.init_containers.iter().chain(&pod.spec.containers).map(|it| &it.name);
    all().find(|each| *each == name).map(|found| vec![found]).ok_or_else(|| {
        Status::not_found(format!("the pod {} has no container {name:?}; it has {}", pod.key(), super::listing(all())))
    })
}
