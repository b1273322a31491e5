//! Handles the requests for published ports, and records their events.

use std::io;
use std::os::unix::net::UnixStream;

use alibi_schemas::wire::ToGuest;
use alibi_schemas::{EventKind, EventSource, PortEvent, PortMapping, PortStep};
use tracing::{info, warn};

use super::state::{Session, SessionResult};
use crate::ports::{HostListener, PortMessage, PortPublisher, bind_host_listeners};
use crate::protocol::{PortError, PortRequest, PortResponse};

impl Session<'_> {
    /// The inner error fails only this request.
    pub(super) fn handle_port_request(
        &mut self,
        request: PortRequest,
    ) -> SessionResult<PortResponse> {
        let published_ports = self.ports.as_ref().map_or_default(PortPublisher::list_mappings);
        let response = match request {
            PortRequest::List => return Ok(Ok(published_ports)),
            PortRequest::Publish(mappings) => {
                match bind_host_listeners(&mappings, &published_ports) {
                    Ok(listeners) => self.publish_ports(listeners)?,
                    Err(error) => Err(error),
                }
            }
            PortRequest::Unpublish(host_ports) => {
                self.unpublish_ports(&host_ports, published_ports)?
            }
        };
        // A viewer shows the change as soon as the client has its response.
        self.recorder.writer.flush()?;
        Ok(response)
    }

    pub fn publish_ports(&mut self, listeners: Vec<HostListener>) -> SessionResult<PortResponse> {
        let mut mappings = Vec::new();
        for listener in listeners {
            let mapping = listener.mapping;
            if let Err(error) =
                self.get_or_start_publisher().and_then(|ports| ports.publish(listener))
            {
                let reason = error.to_string();
                return Ok(Err(PortError::Listen { host_port: mapping.host_port, reason }));
            }
            self.record_port_step(PortStep::Publish, mapping)?;
            mappings.push(mapping);
        }
        Ok(Ok(mappings))
    }

    fn unpublish_ports(
        &mut self,
        host_ports: &[u16],
        mut mappings: Vec<PortMapping>,
    ) -> SessionResult<PortResponse> {
        mappings.retain(|mapping| host_ports.contains(&mapping.host_port));
        let is_published =
            |host_port| mappings.iter().any(|mapping| mapping.host_port == host_port);
        if let Some(host_port) = host_ports.iter().find(|host_port| !is_published(**host_port)) {
            return Ok(Err(PortError::NotPublished(*host_port)));
        }
        for mapping in &mappings {
            if let Some(ports) = &mut self.ports {
                ports.unpublish(mapping.host_port);
            }
            self.handle_port_messages()?;
            self.record_port_step(PortStep::Unpublish, *mapping)?;
        }
        Ok(Ok(mappings))
    }

    /// After an error, `socket` is closed, which the client reports.
    pub(super) fn forward_port_client(&mut self, socket: UnixStream, port: u16) {
        let result =
            self.get_or_start_publisher().and_then(|ports| ports.forward_client(socket, port));
        if let Err(error) = result {
            warn!(%error, port, "cannot forward a connection");
        }
    }

    fn get_or_start_publisher(&mut self) -> io::Result<&mut PortPublisher> {
        match &mut self.ports {
            Some(ports) => Ok(ports),
            ports => Ok(ports.insert(PortPublisher::start(self.events.sender.clone())?)),
        }
    }

    fn record_port_step(&mut self, step: PortStep, mapping: PortMapping) -> SessionResult {
        info!(%step, mapping.host_port, mapping.port, "changing the published ports");
        let event = PortEvent::new(step, Some(mapping.host_port), mapping.port);
        Ok(self.recorder.append_event(EventSource::Recorder, EventKind::Port(event.into()))?)
    }

    pub(super) fn handle_port_messages(&mut self) -> SessionResult {
        for message in self.ports.as_ref().map_or_default(PortPublisher::take_messages) {
            // A response cannot be sent if its connection has been cancelled.
            match message {
                PortMessage::Record(event, recorded_sender) => {
                    self.recorder.writer.append(&event)?;
                    let _ = recorded_sender.map(|sender| sender.send(()));
                }
                PortMessage::StartForwarder { nonce, response_sender } => {
                    let result = self.machine.open_port_stream();
                    match &result {
                        Ok(_) => self.send_to_guest(&ToGuest::StartPortForwarder { nonce })?,
                        Err(error) => warn!(%error, "cannot open the published ports' stream"),
                    }
                    let _ = response_sender.send(result);
                }
            }
        }
        Ok(())
    }

    pub(super) fn handle_port_forwarder_exit(&self, nonce: u64) {
        if let Some(ports) = &self.ports {
            ports.handle_forwarder_exit(nonce);
        }
    }

    /// Closes the ports of a workload that has ended, and records the end of each connection.
    pub fn close_ports(&mut self) -> SessionResult {
        let Some(ports) = self.ports.take() else { return Ok(()) };
        ports.drain_connections();
        for message in ports.stop() {
            if let PortMessage::Record(event, _) = message {
                self.recorder.writer.append(&event)?;
            }
        }
        Ok(())
    }
}
