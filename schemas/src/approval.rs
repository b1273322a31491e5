//! Payloads of the events in which the gateway holds a request for the user's decision.

use std::ops::Not;

use minicbor::{Decode, Encode};
use schemars::JsonSchema;
use serde::Serialize;

use crate::named_enum;

/// One step in the life cycle of a held request. Each `held` step is followed by one other step
/// with the same `id`, unless the recorder crashed.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema, Encode, Decode)]
#[schemars(rename = "Approval")]
pub struct ApprovalEvent {
    #[n(0)]
    pub step: ApprovalStep,
    #[n(1)]
    #[serde(flatten)]
    pub request: HeldRequest,
}

named_enum! {
    ApprovalStep {
        /// The gateway has received the complete request, and waits for a decision.
        0 Held = "held",
        /// The user approved this request.
        1 Approved = "approved",
        /// The user approved every request in `always_scope` for the rest of the run.
        2 ApprovedAlways = "approved_always",
        /// The user denied this request.
        3 Denied = "denied",
        /// The timeout expired, which denies the request.
        4 Expired = "expired",
        /// The request's process, its connection or the run ended.
        5 Cancelled = "cancelled",
    }
}

impl ApprovalStep {
    pub fn is_approved(self) -> bool {
        matches!(self, Self::Approved | Self::ApprovedAlways)
    }
}

/// An HTTP request that needs the user's approval. No field contains a real credential.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema, Encode, Decode)]
pub struct HeldRequest {
    /// The argument of `alibi approve` and `alibi deny`.
    #[n(0)]
    pub id: String,
    /// The id of the request's connection.
    #[n(1)]
    pub flow: u64,
    #[n(2)]
    pub method: String,
    #[n(3)]
    pub host: String,
    #[n(4)]
    pub port: u16,
    /// The normalized path, without the query.
    #[n(5)]
    pub path: String,
    /// The complete URL, with the query.
    #[n(6)]
    pub url: String,
    /// The rule that holds the request, as `alibi why` prints it.
    #[n(7)]
    pub rule: String,
    /// Whether no rule covers the request, which is held only because a user is attached.
    #[n(8)]
    #[serde(skip_serializing_if = "Not::not")]
    pub unlisted: bool,
    /// The methods with which a header or the query overrides `method`.
    #[n(9)]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub method_overrides: Vec<String>,
    /// Whether the request opens a WebSocket, whose messages are not held.
    #[n(10)]
    #[serde(skip_serializing_if = "Not::not")]
    pub websocket: bool,
    /// The names of the credentials that may be sent with the request.
    #[n(11)]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub credentials: Vec<String>,
    #[n(12)]
    pub body_size: u64,
    /// The body's BLAKE3 hash, in hex, which equals `request.hash` of the later `http` event.
    #[n(13)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body_hash: Option<String>,
    /// The BLAKE3 hash of the stored preview, which is the start of the decompressed body.
    #[n(14)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preview_hash: Option<String>,
    /// Whether the body continues after the preview.
    #[n(15)]
    #[serde(skip_serializing_if = "Not::not")]
    pub preview_truncated: bool,
    /// The requests that `alibi approve --always` also approves.
    #[n(16)]
    pub always_scope: String,
    /// Milliseconds from the `held` step until the request is denied.
    #[n(17)]
    pub timeout_ms: u64,
    #[n(18)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub program: Option<String>,
}

named_enum! {
    /// The user's decision on a held request.
    ApprovalDecision {
        0 Approve = "approve",
        1 ApproveAlways = "approve_always",
        2 Deny = "deny",
    }
}

impl From<ApprovalDecision> for ApprovalStep {
    fn from(decision: ApprovalDecision) -> Self {
        match decision {
            ApprovalDecision::Approve => Self::Approved,
            ApprovalDecision::ApproveAlways => Self::ApprovedAlways,
            ApprovalDecision::Deny => Self::Denied,
        }
    }
}
