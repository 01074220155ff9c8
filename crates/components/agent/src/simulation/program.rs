//! Keeps the instance of a container up to date whose image is mapped to a program.

use coracle_api::Time;
use coracle_objects::Pod;

use super::control::{ContainerCommand, ContainerCommands};
use crate::runtime::{ContainerExit, ContainerInstance, ProgramRuntime, ProgramStatus};

/// The exit code of a program that ended together with an earlier agent.
const LOST: i32 = 255;
const KILLED: i32 = 137;

/// Copies the program's status into its instance. Scripts do not apply to a program, but a test's commands do.
pub(super) fn follow(
    instance: &mut ContainerInstance,
    programs: Option<&dyn ProgramRuntime>,
    pod: &Pod,
    commands: ContainerCommands,
    now: Time,
) {
    if instance.exit.is_some() {
        return;
    }
    let exit = |code, out_of_memory| Some(ContainerExit { at: now, code, out_of_memory });
    match (programs.and_then(|programs| programs.status(pod, &instance.id)), commands.exit) {
        (Some(ProgramStatus { exit: Some((exit, reason, message)), .. }), _) => {
            instance.exit = Some(exit);
            instance.termination_detail = Some(Box::new((reason, message)));
        }
        (_, Some(ContainerCommand::Exit(code))) => instance.exit = exit(code.into(), false),
        (_, Some(ContainerCommand::OutOfMemory)) => instance.exit = exit(KILLED, true),
        (None, _) => instance.exit = exit(LOST, false),
        (Some(status), _) => {
            instance.is_starting = status.is_starting;
            instance.ready = commands.ready.unwrap_or(status.ready);
        }
    }
    if instance.exit.is_some() {
        instance.ready = false;
        programs.inspect(|programs| programs.kill(&pod.metadata.uid, &instance.id));
    }
}
