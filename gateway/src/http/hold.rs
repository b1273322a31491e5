//! Holds a request until the user decides. Its complete body is buffered first, so the bytes that
//! are forwarded are those whose hash the user approved.

use std::sync::Arc;
use std::time::Duration;

use alibi_schemas::approval::{ApprovalStep, HeldRequest};
use alibi_schemas::manifest::ApplicationProtocol;
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::HeaderMap;
use hyper::body::Body as _;
use hyper::http::request::Parts;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::content_encoding::decode_bytes;
use super::head::is_websocket;
use crate::approvals::{Approval, ApprovalRegistry, ApprovalScope};
use crate::body::{HttpBody, create_body};
use crate::error::{Denial, ForwardError, wrap_error};
use crate::flow::FlowContext;
use crate::limits::{
    HELD_BODY_TIMEOUT, MAX_HELD_BODY_BYTES, MAX_HELD_REQUEST_COUNT, MAX_PREVIEW_BYTES,
};
use crate::policy_handle::ApprovableRequest;
use crate::redact::Redactor;

/// The body of the request with which git tests its credentials before a large push.
const GIT_FLUSH_PACKET: &[u8] = b"0000";
const ID_BYTE_COUNT: usize = 4;

/// The result of holding a request that was not denied.
pub enum HoldOutcome {
    Approved(Approval),
    /// The request is git's probe, which updates no ref. The gateway responds to it itself, so
    /// that a push needs one approval and no server is contacted before it.
    GitProbe,
}

/// A request that the policy allows only with an approval.
pub struct HoldInput<'a> {
    pub flow: &'a FlowContext,
    pub protocol: ApplicationProtocol,
    pub head: &'a Parts,
    /// The request's method, followed by its overrides.
    pub methods: &'a [String],
    pub request: &'a ApprovableRequest,
}

pub struct RequestHolder {
    registry: Arc<ApprovalRegistry>,
    /// One permit for each request that is being buffered or is held.
    request_semaphore: Semaphore,
    /// One permit for each byte of a buffered body.
    buffer_semaphore: Arc<Semaphore>,
}

/// Holds the semaphore permits for `bytes` until they have been sent.
struct HeldBody {
    bytes: Vec<u8>,
    permit: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for HeldBody {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl RequestHolder {
    pub fn new(registry: Arc<ApprovalRegistry>) -> Self {
        Self {
            registry,
            request_semaphore: Semaphore::new(MAX_HELD_REQUEST_COUNT),
            buffer_semaphore: Semaphore::new(MAX_HELD_BODY_BYTES).into(),
        }
    }

    /// Waits for the user's decision, and replaces `body` with its buffered copy. `policy_denial`
    /// is the error for an unlisted request about which the user is not asked.
    pub async fn hold_request(
        &self,
        input: HoldInput<'_>,
        body: &mut HttpBody,
        policy_denial: Denial,
    ) -> Result<HoldOutcome, ForwardError> {
        let HoldInput { flow, head, request, .. } = input;
        let host = &flow.target.host;
        let scope = input.build_scope();
        let find_approval = || self.registry.find_standing_approval(&scope);
        let mut _host_guard = None;
        if scope.is_unlisted && find_approval().is_none() {
            _host_guard = self.registry.lock_unlisted_host(host).await;
            if find_approval().is_none()
                && !(_host_guard.is_some() && self.registry.reserve_unlisted_prompt(host))
            {
                return Err(policy_denial.into());
            }
        }
        if let Some(approval) = find_approval() {
            return Ok(HoldOutcome::Approved(approval));
        }

        let deny = |reason| Denial::new(&request.rule, reason, None);
        let _request_permit = (self.request_semaphore.try_acquire())
            .map_err(|_| deny("32 other requests are already waiting for approval"))?;
        let bytes = timeout(HELD_BODY_TIMEOUT, self.buffer_body(body))
            .await
            .map_err(|_| {
                deny("the request needs approval, and its body did not end in 5 minutes")
            })??
            .ok_or_else(|| deny("the bodies of the requests that need approval exceed 1 GiB"))?;
        *body = create_body(bytes.clone());
        if let Some(approval) = find_approval() {
            return Ok(HoldOutcome::Approved(approval));
        }
        if !scope.is_unlisted
            && head.method == "POST"
            && request.path().ends_with("/git-receive-pack")
            && bytes == GIT_FLUSH_PACKET
        {
            return Ok(HoldOutcome::GitProbe);
        }

        let held_request = input.describe_request(&scope, &bytes)?;
        match self.registry.hold_request(held_request, flow.process(), scope).await {
            Ok(approval) => Ok(HoldOutcome::Approved(approval)),
            Err(ApprovalStep::Denied) => Err(deny("the user denied this request").into()),
            Err(ApprovalStep::Expired) => {
                Err(deny("the user did not approve this request before the timeout").into())
            }
            Err(_) => Err(deny("the request's process exited before the user decided").into()),
        }
    }

    /// Reads `body` to its end. Returns `None` if it does not fit in [`MAX_HELD_BODY_BYTES`].
    async fn buffer_body(&self, body: &mut HttpBody) -> Result<Option<Bytes>, ForwardError> {
        // Waiting for permits would deadlock two bodies that each have half of them.
        let try_reserve = |byte_count: usize| {
            let permit_count = byte_count.try_into().ok()?;
            self.buffer_semaphore.clone().try_acquire_many_owned(permit_count).ok()
        };
        let is_too_large = body.size_hint().lower() > MAX_HELD_BODY_BYTES as u64;
        let Some(permit) = try_reserve(0).filter(|_| !is_too_large) else { return Ok(None) };
        let mut buffer = HeldBody { bytes: Vec::new(), permit };
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(wrap_error("read the request"))?;
            let chunk = frame.into_data().unwrap_or_default();
            let Some(permit) = try_reserve(chunk.len()) else { return Ok(None) };
            buffer.permit.merge(permit);
            buffer.bytes.extend_from_slice(&chunk);
        }
        Ok(Some(Bytes::from_owner(buffer)))
    }
}

impl HoldInput<'_> {
    /// An unlisted download is approved for its complete host, because a site has many pages.
    fn build_scope(&self) -> ApprovalScope {
        let is_unlisted = self.request.requirement.is_unlisted;
        let is_websocket = is_websocket(&self.head.headers);
        let is_download =
            !is_websocket && self.methods.iter().all(|method| method == "GET" || method == "HEAD");
        let authority = self.flow.target.format_authority(self.protocol);
        ApprovalScope {
            methods: self.methods.to_vec(),
            origin: format!("{}://{authority}", self.protocol),
            path: (!is_unlisted || !is_download).then(|| self.request.path().into()),
            is_websocket,
            is_unlisted,
            credential_names: self.request.credential_names.clone(),
        }
    }

    /// Also sends the body's preview to the run process, which stores it as it does other bodies.
    fn describe_request(
        &self,
        scope: &ApprovalScope,
        body: &Bytes,
    ) -> Result<HeldRequest, ForwardError> {
        let Self { flow, head, methods, request, .. } = *self;
        let redactor = &flow.redactor;
        // A random id cannot match a request of another run, which `last` may come to refer to.
        let mut id_bytes = [0; ID_BYTE_COUNT];
        getrandom::fill(&mut id_bytes)
            .map_err(|error| ForwardError::Failed(format!("cannot generate an id: {error}")))?;
        let (preview, preview_truncated) = build_preview(&head.headers, body, redactor);
        if !preview.is_empty() {
            flow.event_queue.push_body(&preview);
        }
        let scope_path = scope.path.as_deref().unwrap_or("/**");
        let always_scope = format!("{} {}{scope_path}", methods.join("+"), scope.origin);
        Ok(HeldRequest {
            id: format!("{:08x}", u32::from_be_bytes(id_bytes)),
            flow: flow.id,
            method: redactor.redact_text(&methods[0]),
            host: flow.target.host.clone(),
            port: flow.target.port,
            path: redactor.redact_text(request.path()),
            url: redactor.redact_text(&format!("{}{}", scope.origin, request.path_and_query)),
            rule: request.rule.clone(),
            unlisted: scope.is_unlisted,
            method_overrides: methods[1..].iter().map(|name| redactor.redact_text(name)).collect(),
            websocket: scope.is_websocket,
            credentials: scope.credential_names.clone(),
            body_size: body.len() as u64,
            body_hash: (!body.is_empty()).then(|| blake3::hash(body).to_hex().to_string()),
            preview_hash: (!preview.is_empty()).then(|| blake3::hash(&preview).to_string()),
            preview_truncated,
            always_scope: redactor.redact_text(&always_scope),
            timeout_ms: to_milliseconds(request.requirement.timeout),
            program: flow.target.program.clone(),
        })
    }
}

fn to_milliseconds(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

/// Returns the redacted start of the decoded `body`, and whether the body continues after it.
fn build_preview(headers: &HeaderMap, body: &Bytes, redactor: &Redactor) -> (Vec<u8>, bool) {
    // The margin lets the redactor recognize a secret that crosses the end of the preview.
    let max_bytes = MAX_PREVIEW_BYTES + redactor.max_secret_bytes();
    let decoded_body = headers
        .contains_key(hyper::header::CONTENT_ENCODING)
        .then(|| decode_bytes(headers.clone(), body.clone(), max_bytes))
        .flatten();
    let content = decoded_body.as_deref().unwrap_or(body);
    let redacted_content = redactor.redact_bytes(&content[..content.len().min(max_bytes)]);
    let preview = &redacted_content[..redacted_content.len().min(MAX_PREVIEW_BYTES)];
    (preview.into(), content.len() > MAX_PREVIEW_BYTES)
}
