//! The gateway's resource limits and timeouts. docs/network.md lists them.

use std::ops::RangeInclusive;
use std::time::Duration;

/// Masking a shorter secret would corrupt responses that contain the same bytes by coincidence.
pub const SECRET_LENGTH_RANGE: RangeInclusive<usize> = 8..=8192;
/// A login file, or the response of a token endpoint.
pub const MAX_LOGIN_BYTES: usize = 1 << 20;
/// The access tokens of one login that are masked, counted from the newest.
pub const MAX_MASKED_TOKEN_COUNT: usize = 4;

/// Requests in flight over all connections. Further requests wait.
pub const MAX_REQUEST_COUNT: usize = 8192;
/// Requests in flight on one HTTP/2 connection.
pub const MAX_HTTP2_STREAM_COUNT: u32 = 100;
/// The start line and headers of one request or response.
pub const MAX_HEAD_BYTES: usize = 64 << 10;
/// One frame from a WebSocket server, which is buffered for redaction.
pub const MAX_WEBSOCKET_FRAME_BYTES: usize = 16 << 20;
/// One compressed gRPC message from a server, before and after it is decoded for redaction.
pub const MAX_COMPRESSED_MESSAGE_BYTES: usize = 16 << 20;
/// The requests on one WebSocket to a model API that are recorded as awaiting a response.
pub const MAX_OPEN_TURN_COUNT: usize = 64;
/// One model request, which is buffered for inspection.
pub const MAX_MODEL_REQUEST_BYTES: usize = 32 << 20;
/// The total size of buffered model requests. Further requests wait.
pub const MAX_BUFFERED_REQUEST_BYTES: usize = 256 << 20;
/// The nesting of a model request, apart from its schemas and tool arguments.
pub const MAX_JSON_DEPTH: usize = 32;
/// The items of one array or object in a model request.
pub const MAX_JSON_ITEM_COUNT: usize = 100_000;
/// The distinct provider tools and URLs that are checked in one request.
pub const MAX_OFFERED_TOOL_COUNT: usize = 4096;
/// The provider tools that are recorded for one request, and again for its response.
pub const MAX_RECORDED_TOOL_COUNT: usize = 128;
/// The recorded prefix of a provider tool's name or target.
pub const MAX_TOOL_TEXT_BYTES: usize = 512;

/// Requests that wait for approval. Further ones are denied.
pub const MAX_HELD_REQUEST_COUNT: usize = 32;
/// The total size of the bodies of the requests that wait for approval.
pub const MAX_HELD_BODY_BYTES: usize = 1 << 30;
/// The timeout for receiving the complete body of a request that needs approval.
pub const HELD_BODY_TIMEOUT: Duration = Duration::from_mins(5);
/// The prefix of a held request's body that is shown and recorded.
pub const MAX_PREVIEW_BYTES: usize = 2 << 10;
/// The hosts whose unlisted requests wait for approval at one time.
pub const MAX_UNLISTED_HOST_COUNT: usize = 3;
/// The prompts for unlisted requests in each [`UNLISTED_PROMPT_WINDOW`].
pub const MAX_UNLISTED_PROMPT_COUNT: usize = 6;
pub const UNLISTED_PROMPT_WINDOW: Duration = Duration::from_mins(1);
/// A user counts as attached for this duration after each renewal.
pub const ATTACHMENT_LEASE: Duration = Duration::from_secs(3);

/// The captured prefix of one model request or response body.
pub const MAX_MODEL_CAPTURE_BYTES: usize = MAX_MODEL_REQUEST_BYTES;
/// The stored prefix of the body of one request that is not model traffic.
pub const MAX_STORED_UPLOAD_BYTES: usize = 1 << 20;
/// The prefix of such a body that is searched for workspace files.
pub const MAX_SEARCHED_UPLOAD_BYTES: usize = 64 << 20;
/// The total size of those prefixes that is buffered at one time.
pub const MAX_IN_FLIGHT_UPLOAD_BYTES: usize = 256 << 20;
/// The total stored from such bodies during a run, if they were allowed.
pub const MAX_TOTAL_UPLOAD_BYTES: usize = 256 << 20;
/// The total captured from denied requests during a run.
pub const MAX_TOTAL_DENIED_CAPTURE_BYTES: usize = 32 << 20;
/// The total captured from allowed bodies that are in flight. The store deduplicates these bodies,
/// and `limits.evidence` bounds their total over a run.
pub const MAX_IN_FLIGHT_CAPTURE_BYTES: usize = 512 << 20;
/// One stored response of a server other than a model API, before and after it is decoded.
pub const MAX_STORED_RESPONSE_BYTES: usize = 32 << 20;
/// One stored response header's value.
pub const MAX_STORED_HEADER_BYTES: usize = 4 << 10;
/// One part of a captured body, which must fit in a control message.
pub const MAX_BODY_PART_BYTES: usize = 4 << 20;
/// Queued events that the run process has not read. At this size, new flows and requests wait.
pub const MAX_EVENT_BACKLOG_BYTES: usize = 1 << 20;

/// Longer than the ten minutes for which a model API may send no data.
pub const DEFAULT_IDLE_TIMEOUT: Duration = Duration::from_mins(15);
/// Applies to name resolution and connecting together, and separately to the handshake.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// Applies to resolving a name that the HTTP proxy can resolve instead.
pub const OPTIONAL_LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);
/// Applies to connecting to each of a server's addresses except the last.
pub const PER_ADDRESS_TIMEOUT: Duration = Duration::from_secs(4);
/// The timeout after which an idle upstream connection is removed from the pool.
pub const POOL_IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// The timeout for the first bytes, or the request body, of a denied client.
pub const DENIED_CLIENT_TIMEOUT: Duration = Duration::from_secs(2);
/// The timeout for the first bytes on ports 80 and 443, where the client always sends first but
/// can be slow under emulation.
pub const DENIED_HTTP_CLIENT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the token at the end of a stream's chunk is buffered, if no chunk follows.
pub const RELEASE_DELAY: Duration = Duration::from_millis(200);
/// Replaces [`RELEASE_DELAY`] if the token ends with the first characters of a secret.
pub const ANCHOR_PREFIX_RELEASE_DELAY: Duration = Duration::from_secs(3);
/// How long a login's token is used before the host's login file is read again.
pub const LOGIN_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// Returns whether `value` is one line of ASCII whose length is in [`SECRET_LENGTH_RANGE`].
pub fn is_valid_secret(value: &[u8]) -> bool {
    SECRET_LENGTH_RANGE.contains(&value.len())
        && value.iter().all(|byte| (b' '..=b'~').contains(byte))
}
