//! Handles one request: authorizes it, injects credentials, sends it, and filters the response.

use std::borrow::Cow;
use std::sync::Arc;

use alibi_schemas::manifest::ApplicationProtocol;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::http::request::Parts;
use hyper::upgrade::OnUpgrade;
use hyper::{Request, Response, StatusCode};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::capture::CaptureBudget;
use super::content_encoding::remove_unsupported_encodings;
use super::exchange::{BodyDirection, HttpExchange};
use super::head;
use super::hold::{HoldInput, HoldOutcome, RequestHolder};
use super::inspection::inspect_request;
use super::replay::replay_response;
use super::response::ResponseFilter;
use super::response_capture::ResponseBudget;
use super::response_recorder::ResponseRecorder;
use super::upload::{UploadFormat, UploadStore};
use super::websocket::{ModelSession, WebSocketTunnel};
use crate::approvals::{Approval, ApprovalRegistry};
use crate::body::{HttpBody, create_body};
use crate::credentials::CredentialInjector;
use crate::error::{BoxError, Denial, ForwardError, wrap_error};
use crate::flow::{FlowContext, PolicyCheckId};
use crate::limits::{DENIED_CLIENT_TIMEOUT, MAX_BUFFERED_REQUEST_BYTES, MAX_REQUEST_COUNT};
use crate::policy_handle::{PolicyHandle, RequestPermit};
use crate::provider::ProviderEndpoint;
use crate::replay::Replayer;
use crate::upstream::UpstreamClient;

/// The built-in rule under which the gateway itself responds to git's probe before a held push.
const GIT_PROBE_RULE: &str = "network.git_probe";

/// The connection on which a request arrived.
#[derive(Clone)]
pub struct ClientConnection {
    pub flow: Arc<FlowContext>,
    pub protocol: ApplicationProtocol,
    /// If set, the reason to deny the request as ambiguous even though a rule allows it.
    pub ambiguity: Option<&'static str>,
}

/// Where the responses to allowed requests come from.
pub enum ResponseSource {
    Servers { credential_injector: CredentialInjector, upstream_client: Arc<UpstreamClient> },
    Recording(Arc<Replayer>),
}

/// The only owner of the [`CredentialInjector`].
pub struct RequestForwarder {
    policy: Arc<PolicyHandle>,
    response_source: ResponseSource,
    response_budget: Arc<ResponseBudget>,
    /// One permit for each request in flight.
    request_semaphore: Arc<Semaphore>,
    /// One permit for each byte of a buffered model request.
    buffer_semaphore: Arc<Semaphore>,
    capture_budget: Arc<CaptureBudget>,
    upload_store: Arc<UploadStore>,
    request_holder: RequestHolder,
}

impl RequestForwarder {
    pub fn new(
        policy: Arc<PolicyHandle>,
        response_source: ResponseSource,
        response_budget: ResponseBudget,
        upload_store: UploadStore,
        approval_registry: Arc<ApprovalRegistry>,
    ) -> Self {
        Self {
            policy,
            response_source,
            response_budget: response_budget.into(),
            request_semaphore: Semaphore::new(MAX_REQUEST_COUNT).into(),
            buffer_semaphore: Semaphore::new(MAX_BUFFERED_REQUEST_BYTES).into(),
            capture_budget: Arc::default(),
            upload_store: upload_store.into(),
            request_holder: RequestHolder::new(approval_registry),
        }
    }

    /// Returns the server's response, a 403 for a denial, or a 502 for an upstream failure.
    pub async fn handle_request(
        self: Arc<Self>,
        client: ClientConnection,
        request: Request<Incoming>,
    ) -> Result<Response<HttpBody>, BoxError> {
        let flow = &client.flow;
        let request_slot = self.request_semaphore.clone().acquire_owned().await?;
        flow.event_queue.wait_for_capacity().await;

        let (head, body) = request.into_parts();
        let path_and_query = head.uri.path_and_query().cloned();
        let path_and_query = path_and_query.as_ref().map_or("", |value| value.as_str());
        let exchange =
            self.start_exchange(&client, head.method.as_str(), path_and_query, Some(request_slot));
        let mut body = body.map_err(Into::into).boxed_unsync();
        let upload_format =
            (!body.is_end_stream()).then(|| UploadFormat::from_headers(&head.headers));
        let result = tokio::select! {
            biased;
            () = flow.cancellation.cancelled() => return Err(flow.describe_interruption().into()),
            result = self.forward_request(&client, &exchange, head, path_and_query, &mut body) => result,
        };
        let response = match result {
            Ok(response) => response,
            Err(ForwardError::Denied(denial)) => {
                exchange.mark_denied(&denial.rule);
                if let Some(format) = upload_format {
                    exchange.capture_upload(self.upload_store.start_capture(flow, None, format));
                }
                let body = exchange.observe_body(BodyDirection::Request, body);
                let _ = timeout(DENIED_CLIENT_TIMEOUT, drain_body(body)).await;
                build_error_response(StatusCode::FORBIDDEN, &denial.message)
            }
            Err(ForwardError::Failed(message)) => {
                let redacted_message = flow.redactor.redact_text(&message);
                tracing::warn!(flow_id = flow.id, error = %redacted_message, "cannot forward a request");
                exchange.set_error(message);
                build_error_response(StatusCode::BAD_GATEWAY, &redacted_message)
            }
        };
        exchange.set_status(response.status());
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            return Ok(response);
        }
        Ok(response.map(|body| exchange.observe_body(BodyDirection::Response, body)))
    }

    /// Applies the run process's response to a `TokenRequest`.
    pub fn set_login_token(&self, credential_name: &str, token: Result<String, String>) {
        if let ResponseSource::Servers { credential_injector, .. } = &self.response_source {
            credential_injector.set_login_token(credential_name, token);
        }
    }

    /// Records a request that hyper could not parse, and to which hyper has already responded.
    pub fn record_malformed_request(
        &self,
        client: &ClientConnection,
        method: &str,
        path_and_query: &str,
        error: &hyper::Error,
    ) {
        let status = if error.is_parse_too_large() {
            StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE
        } else {
            StatusCode::BAD_REQUEST
        };
        let exchange = self.start_exchange(client, method, path_and_query, None);
        exchange.mark_denied(Denial::AMBIGUOUS_RULE);
        exchange.set_status(status);
        exchange.set_error(error.to_string());
    }

    fn start_exchange(
        &self,
        client: &ClientConnection,
        method: &str,
        path_and_query: &str,
        request_slot: Option<OwnedSemaphorePermit>,
    ) -> Arc<HttpExchange> {
        let flow = client.flow.clone();
        let budget = self.capture_budget.clone();
        HttpExchange::new(flow, client.protocol, method, path_and_query, budget, request_slot)
            .into()
    }

    /// Takes `body` only after the request is authorized, so the caller can capture a denied body.
    async fn forward_request(
        &self,
        client: &ClientConnection,
        exchange: &Arc<HttpExchange>,
        mut head: Parts,
        path_and_query: &str,
        body: &mut HttpBody,
    ) -> Result<Response<HttpBody>, ForwardError> {
        let ClientConnection { ref flow, protocol, .. } = *client;
        let target = &flow.target;
        let methods = head::list_effective_methods(&head);
        let ambiguity_result = match client.ambiguity {
            Some(reason) => Err(Denial::from_ambiguity(reason)),
            None => head::check_unambiguous(&head, body.size_hint().exact(), target),
        };
        let policy = self.policy.get_snapshot();
        let updated_policy;
        let mut approval = None;
        let permit =
            match policy.authorize_request(target, protocol, &methods, path_and_query, None) {
                Ok(permit) => ambiguity_result.map(|()| permit)?,
                Err(denial) => {
                    let request =
                        policy.find_approvable_request(target, protocol, &methods, path_and_query);
                    let request = match (request, ambiguity_result) {
                        (Some(request), Ok(())) => request,
                        (Some(request), Err(ambiguity)) if !request.requirement.is_unlisted => {
                            return Err(ambiguity.into());
                        }
                        _ => return Err(denial.into()),
                    };
                    exchange.mark_denied(&denial.rule);
                    let input = HoldInput {
                        flow,
                        protocol,
                        head: &head,
                        methods: &methods,
                        request: &request,
                    };
                    match Box::pin(self.request_holder.hold_request(input, body, denial)).await? {
                        HoldOutcome::Approved(granted) => approval = Some(granted),
                        HoldOutcome::GitProbe => return Ok(respond_to_git_probe(exchange)),
                    }
                    // The policy can have changed while the request was held.
                    updated_policy = self.policy.get_snapshot();
                    let approval = approval.as_ref();
                    updated_policy.authorize_request(
                        target,
                        protocol,
                        &methods,
                        path_and_query,
                        approval,
                    )?
                }
            };
        let is_post = methods.iter().any(|method| method == "POST");
        let check_id = add_policy_check(client, methods, path_and_query, &permit, approval);
        exchange.mark_allowed(permit.dial_permit().decision().rule, permit.path(), check_id);

        let client_upgrade =
            head.extensions.remove::<OnUpgrade>().filter(|_| head::is_websocket(&head.headers));
        let is_websocket = client_upgrade.is_some();
        let mut body = exchange.observe_body(BodyDirection::Request, std::mem::take(body));
        let has_body = is_post || !body.is_end_stream();
        let endpoint = ProviderEndpoint::detect(&target.host, permit.path(), is_websocket)
            .filter(|_| has_body || is_websocket);
        let model_api = endpoint.and_then(|endpoint| endpoint.api);
        if has_body || is_websocket {
            let format = match is_websocket && !has_body {
                true => UploadFormat::WebSocket,
                false => UploadFormat::from_headers(&head.headers),
            };
            exchange.capture_upload(self.upload_store.start_capture(flow, endpoint, format));
        }
        if let Some(endpoint) = endpoint.filter(|_| has_body) {
            if let Some(model_api) = model_api {
                exchange.capture_model_bodies(model_api, &head.headers);
            }
            let semaphore = &self.buffer_semaphore;
            body = Box::pin(inspect_request(
                &self.policy,
                exchange,
                endpoint,
                &head.headers,
                body,
                semaphore,
            ))
            .await?;
        }
        exchange.update_event(|event| event.api = model_api);

        let recorder = ResponseRecorder::from_request(exchange, &head.headers);
        let model_session = endpoint
            .filter(|_| is_websocket)
            .map(|endpoint| ModelSession::new(self.policy.clone(), endpoint, exchange.clone()));
        let (injector, upstream_client) = match &self.response_source {
            ResponseSource::Servers { credential_injector, upstream_client } => {
                (credential_injector, upstream_client)
            }
            ResponseSource::Recording(replayer) => {
                let websocket = client_upgrade.zip(model_session);
                return Box::pin(replay_response(replayer, exchange, head, body, websocket)).await;
            }
        };
        head::remove_hop_by_hop_headers(&mut head.headers, is_websocket);
        // A response that cannot be decoded cannot be searched for credentials, and is not stored.
        if !self.response_budget.is_exhausted() {
            remove_unsupported_encodings(&mut head.headers);
        }
        let filter = ResponseFilter::prepare_request(
            &mut head,
            self.policy.can_send_credential_to(permit.dial_permit()),
            model_api.is_some() || is_websocket && endpoint.is_some(),
            &client.flow.redactor,
        );
        let mut response =
            Self::send_with_credentials(injector, upstream_client, &permit, exchange, head, body)
                .await?;

        let upgrades = client_upgrade.zip(response.extensions_mut().remove::<OnUpgrade>());
        let response = filter.filter_response(response, exchange, upgrades.is_some())?;
        recorder.record_response(exchange, &response, &self.response_budget);
        if let Some((client_upgrade, server_upgrade)) = upgrades {
            let tunnel = WebSocketTunnel {
                handshake: exchange.clone(),
                can_echo_secret: filter.can_echo_secret,
                model_session,
            };
            tokio::spawn(tunnel.forward(client_upgrade, server_upgrade));
        }
        Ok(response)
    }

    /// Injects the permitted credentials, commits the `request` event, and sends the request.
    async fn send_with_credentials(
        injector: &CredentialInjector,
        upstream_client: &UpstreamClient,
        permit: &RequestPermit<'_>,
        exchange: &HttpExchange,
        mut head: Parts,
        body: HttpBody,
    ) -> Result<Response<Incoming>, ForwardError> {
        let mut path_and_query = permit.path_and_query().clone();
        injector.update_login_tokens(permit).await?;
        let credentials = injector
            .inject_credentials(permit, &mut head.headers, &mut path_and_query)
            .map_err(wrap_error("inject the credential"))?;
        exchange.update_event(|event| {
            event.credentials =
                credentials.iter().map(|credential| credential.name().into()).collect();
        });
        let check_expiry =
            || credentials.iter().try_for_each(|credential| credential.check_expiry());
        check_expiry()?;
        credentials.iter().try_for_each(|credential| credential.check_path(permit.path()))?;
        if let Cow::Owned(rewritten) = path_and_query {
            head.uri = rewritten.try_into().map_err(wrap_error("build the request"))?;
        }
        exchange.commit_request(body.size_hint().exact()).await;
        let request = Request::from_parts(head, body);
        let response =
            upstream_client.send_request(permit, exchange.flow(), request, check_expiry).await?;
        if response.status() == StatusCode::UNAUTHORIZED {
            credentials.iter().for_each(|credential| credential.mark_rejected());
        }
        Ok(response)
    }
}

/// Makes a later policy cancel the flow, unless it allows the request with the same upstream address
/// and at least the same credentials.
fn add_policy_check(
    client: &ClientConnection,
    methods: Vec<String>,
    path_and_query: &str,
    permit: &RequestPermit,
    approval: Option<Approval>,
) -> PolicyCheckId {
    let protocol = client.protocol;
    let path_and_query = path_and_query.to_owned();
    let upstream_address = permit.dial_permit().upstream_address();
    let credential_names: Vec<_> =
        permit.credential_names().iter().map(ToString::to_string).collect();
    client.flow.add_policy_check(move |policy, target| {
        let new_permit = policy.authorize_request(
            target,
            protocol,
            &methods,
            &path_and_query,
            approval.as_ref(),
        )?;
        let is_same_route = new_permit.dial_permit().upstream_address() == upstream_address
            && credential_names.iter().all(|name| new_permit.credential_names().contains(&&**name));
        if is_same_route { Ok(()) } else { Err(Denial::from_route_change()) }
    })
}

fn respond_to_git_probe(exchange: &HttpExchange) -> Response<HttpBody> {
    exchange.update_event(|event| {
        event.allowed = true;
        event.rule = GIT_PROBE_RULE.into();
    });
    // Without this, the record would show an upload that no approval precedes.
    exchange.set_error("not forwarded: the gateway responded to git's probe".into());
    Response::new(create_body(""))
}

/// Reads `body` so that it is captured, and because many clients read no response before they have
/// sent the complete request.
async fn drain_body(mut body: HttpBody) {
    while let Some(Ok(_)) = body.frame().await {}
}

fn build_error_response(status: StatusCode, message: &str) -> Response<HttpBody> {
    let mut response = Response::new(create_body(format!("alibi: {message}\n")));
    *response.status_mut() = status;
    let content_type = HeaderValue::from_static("text/plain; charset=utf-8");
    response.headers_mut().insert(CONTENT_TYPE, content_type);
    response
}
