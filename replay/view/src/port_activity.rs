//! The ports that a sandbox listens on, and those that the user has published.

use std::net::IpAddr;

use alibi_schemas::{Event, EventKind, EventSource, PortMapping, PortStep, ProcessKey};

/// The limit for the listeners, and for the published ports.
const MAX_PORT_COUNT: usize = 256;
/// Linux assigns ports from this number upwards to a program that requests any free port.
const FIRST_EPHEMERAL_PORT: u16 = 32768;

#[derive(Default)]
pub struct PortActivity {
    /// Each port with a process that holds its socket, oldest first. Closing a socket is not an
    /// event, so an entry lasts until its process exits or executes another program.
    listeners: Vec<(u16, ProcessKey)>,
    published_ports: Vec<PortMapping>,
}

impl PortActivity {
    pub fn add_event(&mut self, event: &Event) {
        let process = event.process.filter(|_| event.source == EventSource::Guest);
        match (&event.kind, process) {
            (EventKind::Port(port_event), _) => match (port_event.step, port_event.host_port) {
                (PortStep::Publish, Some(host_port))
                    if self.published_ports.len() < MAX_PORT_COUNT =>
                {
                    self.published_ports.push(PortMapping { host_port, port: port_event.port });
                }
                (PortStep::Unpublish, Some(host_port)) => {
                    self.published_ports.retain(|mapping| mapping.host_port != host_port);
                }
                _ => {}
            },
            (EventKind::Listen { host, port, error: None }, Some(process))
                if *port != 0 && is_reachable(host) =>
            {
                if self.listeners.len() == MAX_PORT_COUNT {
                    self.listeners.remove(0);
                }
                self.listeners.push((*port, process));
            }
            // A daemon's child keeps the socket after its parent has exited.
            (EventKind::Fork { ppid, ppid_start }, Some(child)) => {
                let parent = ProcessKey { pid: *ppid, pid_start: *ppid_start };
                for index in (0..self.listeners.len()).rev() {
                    let (port, process) = self.listeners[index];
                    if process == parent && self.listeners.len() < MAX_PORT_COUNT {
                        self.listeners.insert(index, (port, child));
                    }
                }
            }
            (EventKind::Exec(_) | EventKind::Exit(_), Some(ended_process)) => {
                self.listeners.retain(|(_, process)| *process != ended_process);
            }
            _ => {}
        }
    }

    /// Returns the newest first, so that a truncated list has the port that was just published.
    pub fn list_published_ports(&self) -> impl Iterator<Item = PortMapping> {
        self.published_ports.iter().rev().copied()
    }

    /// Returns the newest listening port that is not published. An ephemeral port is usually a
    /// test's or a tool's, so any other port takes precedence.
    pub fn find_unpublished_port(&self) -> Option<u16> {
        let ports = self.listeners.iter().map(|(port, _)| *port);
        ports
            .filter(|port| self.list_published_ports().all(|mapping| mapping.port != *port))
            .max_by_key(|port| *port < FIRST_EPHEMERAL_PORT)
    }
}

/// Returns whether a server that listens on `host` gets the connections of a published port.
fn is_reachable(host: &str) -> bool {
    matches!(host, "127.0.0.1" | "::1") || host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified())
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use alibi_schemas::{PortEvent, ProcessExit};

    use super::*;

    #[test]
    fn offered_port_follows_listeners_and_publications() {
        let build_listen =
            |host: &str, port| EventKind::Listen { host: host.into(), port, error: None };
        let build_step = |step| EventKind::Port(PortEvent::new(step, Some(1), 8080).into());
        let exit = EventKind::Exit(ProcessExit::Code(0));
        let mut activity = PortActivity::default();
        for (pid, kind, expected_port) in [
            (1, build_listen("127.0.0.2", 80), None),
            (1, build_listen("::", 40000), Some(40000)),
            (2, build_listen("::1", 3000), Some(3000)),
            (3, build_listen("0.0.0.0", 8080), Some(8080)),
            (1, build_listen("127.0.0.1", 40001), Some(8080)),
            (0, build_step(PortStep::Publish), Some(3000)),
            (4, EventKind::Fork { ppid: 2, ppid_start: 0 }, Some(3000)),
            (2, exit.clone(), Some(3000)),
            (4, exit.clone(), Some(40001)),
            (1, exit, None),
            (0, build_step(PortStep::Unpublish), Some(8080)),
        ] {
            let event = Event {
                seq: 0,
                time: SystemTime::now().into(),
                source: EventSource::Guest,
                process: Some(ProcessKey { pid, pid_start: 0 }),
                kind,
                guest_ns: None,
            };
            activity.add_event(&event);
            assert_eq!(activity.find_unpublished_port(), expected_port, "{event:?}");
        }
    }
}
