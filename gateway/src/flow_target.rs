//! The destination and source program of a flow, which are the inputs of a policy decision.

use alibi_policy::ConnectionAttempt;
use alibi_schemas::manifest::ApplicationProtocol;

pub struct FlowTarget {
    /// The name that the sandbox resolved, or the IP address if it connected to one directly.
    pub host: String,
    pub port: u16,
    /// The path of the executable that opened the connection.
    pub program: Option<String>,
}

impl FlowTarget {
    pub fn to_attempt(&self, protocol: Option<ApplicationProtocol>) -> ConnectionAttempt<'_> {
        let program = self.program.as_deref();
        ConnectionAttempt { host: &self.host, port: self.port, program, protocol }
    }

    /// Formats `host:port`, with brackets around an IPv6 address.
    pub fn format_host_port(&self) -> String {
        format!("{}:{}", self.format_host(), self.port)
    }

    /// Formats the authority of a URL, which omits the default port of `protocol`.
    pub fn format_authority(&self, protocol: ApplicationProtocol) -> String {
        let default_port = if protocol == ApplicationProtocol::Https { 443 } else { 80 };
        if self.port == default_port { self.format_host() } else { self.format_host_port() }
    }

    fn format_host(&self) -> String {
        if self.host.contains(':') { format!("[{}]", self.host) } else { self.host.clone() }
    }
}
