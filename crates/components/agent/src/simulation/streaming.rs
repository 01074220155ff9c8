//! Answers the requests that reach into a simulated container.

use coracle_objects::Pod;
use coracle_proto::v1::{ExecSession, LogSession};
use futures::FutureExt;
use futures::future::ready;

use super::runtime::SimulatedRuntime;
use super::script::Script;
use super::{attach, exec, logs};
use crate::runtime::{ExecProcess, LogStream, Rejection, RuntimeFuture, StreamTarget, StreamingRuntime, Usage};

fn unsupported(operation: &str) -> Rejection {
    Rejection(format!(
        "{operation} is not possible, because the container is simulated: use --exec or --runtime docker"
    ))
}

fn script_of(runtime: &SimulatedRuntime, target: StreamTarget) -> Script {
    Script::for_container(target.pod, target.container, &runtime.simulation.rules())
}

impl StreamingRuntime for SimulatedRuntime {
    fn container_logs<'a>(
        &'a self,
        target: StreamTarget<'a>,
        options: &'a LogSession,
    ) -> RuntimeFuture<'a, LogStream<'a>> {
        ready(Ok(logs::read(self, target, *options))).boxed()
    }

    fn check_supported(&self, operation: &str) -> Result<(), Rejection> {
        if operation == "exec" { Ok(()) } else { Err(unsupported(operation)) }
    }

    fn exec<'a>(&'a self, target: StreamTarget<'a>, command: &'a ExecSession) -> RuntimeFuture<'a, ExecProcess<'a>> {
        ready(exec::start(&script_of(self, target).settings, command).map_err(Into::into)).boxed()
    }

    fn attach<'a>(&'a self, target: StreamTarget<'a>, options: &'a ExecSession) -> RuntimeFuture<'a, ExecProcess<'a>> {
        ready(Ok(attach::start(self, target, options))).boxed()
    }

    fn usage<'a>(&'a self, target: StreamTarget<'a>) -> RuntimeFuture<'a, Usage> {
        ready(Ok(script_of(self, target).usage())).boxed()
    }

    fn port_forward<'a>(&'a self, _: &'a Pod, _: u16) -> RuntimeFuture<'a, ExecProcess<'a>> {
        ready(Err(unsupported("port-forward").into())).boxed()
    }
}
