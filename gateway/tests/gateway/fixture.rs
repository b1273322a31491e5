//! A gateway that trusts the test servers, and the events that it records.

use std::fs;
use std::net::SocketAddr;
use std::sync::Arc;

use alibi_gateway::{
    FromGateway, GatewayConfig, GatewayEventKind, HostSettings, ResolvedCredential, ToGateway,
};
use alibi_schemas::approval::{ApprovalStep, HeldRequest};
use alibi_schemas::network::{FlowEvent, FlowStep, HttpEvent};
use alibi_test_support::gateway::{
    CLIENT_PROCESS, GatewayController, SandboxClient, start_gateway,
};
use alibi_test_support::origin::{HttpMessage, SERVER_IDENTITY, fetch_response};
use tempfile::TempDir;

pub const SECRET: &str = "dummy/Secret+0123456789=";
pub const PLACEHOLDER: &str = "alibiplaceholderabcdefghijk";
/// Attaches the credential `key` to the preceding network rule.
pub const CREDENTIAL_TOML: &str = "credential = 'key'\n[credentials.key]\nenv = 'KEY'\n";
/// The name of the gateway's trust store in [`TestRun::directory`].
pub const TRUST_STORE_FILE_NAME: &str = "store.pem";

/// Returns a manifest with a rule for api.test. `rule_suffix` is appended to that rule's table.
pub fn build_manifest(upstream: SocketAddr, rule_suffix: &str) -> String {
    format!("version = 1\n[[network]]\nhost = 'api.test'\nupstream = '{upstream}'\n{rule_suffix}\n")
}

pub struct TestRun {
    pub client: Arc<SandboxClient>,
    pub controller: GatewayController,
    pub directory: TempDir,
    recording: GatewayRecording,
}

#[derive(Debug, Default)]
pub struct GatewayRecording {
    pub events: Vec<GatewayEventKind>,
    pub bodies: Vec<String>,
    /// The bodies to search for files, each with whether it is truncated.
    pub uploads: Vec<(Vec<u8>, bool)>,
}

impl TestRun {
    pub fn new(manifest: &str) -> Self {
        Self::with_config(manifest, |_| {})
    }

    pub fn with_config(manifest: &str, update_config: impl FnOnce(&mut GatewayConfig)) -> Self {
        let directory = TempDir::new().unwrap();
        let trust_store_path = directory.path().join(TRUST_STORE_FILE_NAME);
        fs::write(&trust_store_path, &SERVER_IDENTITY.0).unwrap();
        let mut credentials = Vec::new();
        if manifest.contains("[credentials.key]") {
            credentials.push(ResolvedCredential {
                name: "key".into(),
                variable_name: Some("KEY".into()),
                placeholder: PLACEHOLDER.into(),
                value: SECRET.into(),
                login: None,
            });
        }
        let host_settings =
            HostSettings { certificate_file: Some(trust_store_path), ..HostSettings::default() };
        let mut config = GatewayConfig::new(manifest.as_bytes(), credentials, host_settings);
        update_config(&mut config);
        let (client, controller) = start_gateway(config);
        Self { client, controller, directory, recording: GatewayRecording::default() }
    }

    /// Sends one request to api.test, on a new connection.
    pub fn fetch_response(&self, request_line: &str, headers: &str, body: &str) -> HttpMessage {
        fetch_response(&mut self.client.connect_https("api.test"), request_line, headers, body)
    }

    /// Returns the response to `message`, and adds the events that precede it to the recording.
    fn send_control_message(&mut self, message: &ToGateway) -> FromGateway {
        self.controller.send_message(message);
        loop {
            if let Some(response) = self.record_next_message() {
                return response;
            }
        }
    }

    /// Adds the next event or body to the recording, and returns any other message.
    fn record_next_message(&mut self) -> Option<FromGateway> {
        let mut partial_body = Vec::new();
        loop {
            match self.controller.receive_message() {
                FromGateway::BodyPart(part) => partial_body.extend_from_slice(&part),
                FromGateway::Body(part) | FromGateway::ResponseBody(part) => {
                    partial_body.extend_from_slice(&part);
                    self.recording.bodies.push(String::from_utf8_lossy(&partial_body).into());
                    return None;
                }
                FromGateway::Upload { last_part, is_truncated } => {
                    partial_body.extend_from_slice(&last_part);
                    self.recording.uploads.push((partial_body, is_truncated));
                    return None;
                }
                FromGateway::Event(event) => {
                    assert!(event.process.is_none_or(|process| process == CLIENT_PROCESS));
                    self.recording.events.push(event.kind);
                    return None;
                }
                response => return Some(response),
            }
        }
    }

    /// Waits for the next `held` step.
    pub fn wait_for_held_request(&mut self) -> HeldRequest {
        loop {
            let event_count = self.recording.events.len();
            assert!(self.record_next_message().is_none());
            if let Some(GatewayEventKind::Approval(event)) = self.recording.events.get(event_count)
                && event.step == ApprovalStep::Held
            {
                return event.request.clone();
            }
        }
    }

    /// Returns whether the request `id` was held.
    pub fn resolve_request(&mut self, id: &str, outcome: ApprovalStep) -> bool {
        let response =
            self.send_control_message(&ToGateway::ResolveRequest { id: id.into(), outcome });
        matches!(response, FromGateway::RequestResolved(true))
    }

    /// Returns once the gateway counts a user as attached.
    pub fn attach_user(&mut self) {
        self.controller.send_message(&ToGateway::RenewAttachment);
        self.resolve_request("", ApprovalStep::Denied);
    }

    /// Returns whether the gateway accepted `manifest`.
    pub fn set_policy(&mut self, manifest: &str) -> bool {
        let response = self.send_control_message(&ToGateway::SetPolicy(manifest.into()));
        matches!(response, FromGateway::PolicySet)
    }

    /// Stops the gateway, and asserts that no secret was recorded and that each flow was closed.
    pub fn stop_gateway(mut self) -> GatewayRecording {
        assert!(matches!(self.send_control_message(&ToGateway::Finish), FromGateway::Finished));
        self.controller.gateway_thread.join().unwrap().unwrap();
        let GatewayRecording { events, bodies, .. } = &self.recording;
        assert!(!format!("{events:?}{bodies:?}").contains(SECRET));
        let count_events = |step| self.recording.list_flow_events(step).len();
        assert_eq!(count_events(FlowStep::Open), count_events(FlowStep::Close));
        self.recording
    }
}

impl GatewayRecording {
    pub fn list_http_events(&self) -> Vec<&HttpEvent> {
        let http_events = self.events.iter().filter_map(|event| match event {
            GatewayEventKind::Http(http_event) => Some(&**http_event),
            _ => None,
        });
        http_events.collect()
    }

    /// Returns the stored body of the request of the `http` event with this index.
    pub fn find_request_body(&self, event_index: usize) -> Option<&str> {
        let hash = self.list_http_events()[event_index].request.stored_hash.as_ref()?;
        let is_match = |body: &&String| *blake3::hash(body.as_bytes()).to_hex() == *hash;
        self.bodies.iter().find(is_match).map(String::as_str)
    }

    pub fn list_approval_steps(&self) -> Vec<&str> {
        let steps = self.events.iter().filter_map(|event| match event {
            GatewayEventKind::Approval(approval) => Some(approval.step.name()),
            _ => None,
        });
        steps.collect()
    }

    pub fn list_flow_events(&self, step: FlowStep) -> Vec<&FlowEvent> {
        let flow_events = self.events.iter().filter_map(|event| match event {
            GatewayEventKind::Connection(flow_event) if flow_event.step == step => Some(flow_event),
            _ => None,
        });
        flow_events.collect()
    }

    /// Returns the rule of each denial of `operation`.
    pub fn list_denying_rules(&self, operation: &str) -> Vec<&str> {
        let rules = self.events.iter().filter_map(|event| match event {
            GatewayEventKind::Denied(denied) if denied.op == operation => Some(&*denied.rule),
            _ => None,
        });
        rules.collect()
    }
}
