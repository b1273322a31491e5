//! Changes and lists the published ports of a live run.

use std::io::{self, Read};
use std::os::unix::net::UnixStream;

use alibi_recorder::RunDirectory;
use alibi_schemas::PortMapping;

use super::client::connect_to_run;
use crate::channel::{MessageReceiver, send_message};
use crate::error::{Error, Result};
use crate::protocol::{ControlRequest, PortRequest, PortResponse};

/// Publishes all of `mappings` or none, and returns them with the host ports that were selected.
pub fn publish_ports(run: &RunDirectory, mappings: &[PortMapping]) -> Result<Vec<PortMapping>> {
    send_port_request(run, PortRequest::Publish(mappings.into()))
}

/// Closes all of `host_ports` or none, and resets their connections.
pub fn unpublish_ports(run: &RunDirectory, host_ports: &[u16]) -> Result<Vec<PortMapping>> {
    send_port_request(run, PortRequest::Unpublish(host_ports.into()))
}

pub fn list_published_ports(run: &RunDirectory) -> Result<Vec<PortMapping>> {
    send_port_request(run, PortRequest::List)
}

fn send_port_request(run: &RunDirectory, request: PortRequest) -> Result<Vec<PortMapping>> {
    let stream = connect_to_run(run)?;
    let mut receiver = MessageReceiver::<PortResponse>::new(&stream)?;
    send_message(&stream, &ControlRequest::Port(request)).or(Err(Error::NotLive))?;
    // The run process responds after a checkpoint in progress, and applies that timeout itself.
    Ok(receiver.receive(None).or(Err(Error::NotLive))??)
}

/// Opens a recorded connection to `port` on the sandbox's loopback, without a port on the host.
pub fn connect_to_sandbox_port(run: &RunDirectory, port: u16) -> Result<UnixStream> {
    let mut stream = connect_to_run(run)?;
    send_message(&stream, &ControlRequest::ConnectToPort(port)).or(Err(Error::NotLive))?;
    let mut errno = [0];
    stream.read_exact(&mut errno).or(Err(Error::NotLive))?;
    match errno {
        [0] => Ok(stream),
        [errno] => Err(io::Error::from_raw_os_error(errno.into()).into()),
    }
}
