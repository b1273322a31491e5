//! Validates and normalizes HTTP heads, so that the server and the policy parse a request alike.

use std::net::IpAddr;

use hyper::HeaderMap;
use hyper::header::{
    CONNECTION, CONTENT_LENGTH, EXPECT, HOST, HeaderName, HeaderValue, PROXY_AUTHENTICATE,
    PROXY_AUTHORIZATION, TE, TRANSFER_ENCODING, UPGRADE,
};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;

use crate::error::Denial;
use crate::flow_target::FlowTarget;
use crate::limits::MAX_HEAD_BYTES;

/// Headers with which web frameworks override the request method.
const METHOD_OVERRIDE_HEADERS: [&str; 3] =
    ["x-http-method-override", "x-http-method", "x-method-override"];
/// Headers with which web frameworks override the path or the host.
const TARGET_OVERRIDE_HEADERS: [&str; 3] = ["x-original-url", "x-rewrite-url", "x-forwarded-host"];

static HOP_BY_HOP_HEADERS: [HeaderName; 8] = [
    CONNECTION,
    EXPECT,
    HeaderName::from_static("keep-alive"),
    HeaderName::from_static("proxy-connection"),
    PROXY_AUTHENTICATE,
    PROXY_AUTHORIZATION,
    TRANSFER_ENCODING,
    UPGRADE,
];

/// Compares the host in a header or TLS server name with the host of the connection.
pub fn is_same_host(requested_host: &str, connection_host: &str) -> bool {
    match requested_host.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) => connection_host.parse() == Ok(address.to_canonical()),
        Err(_) => requested_host.trim_suffix('.').eq_ignore_ascii_case(connection_host),
    }
}

/// Denies a request that a server could parse differently. `body_length` is the length that hyper
/// determined.
pub fn check_unambiguous(
    head: &Parts,
    body_length: Option<u64>,
    target: &FlowTarget,
) -> Result<(), Denial> {
    let headers = &head.headers;
    // hyper limits only its buffer size, and one read can exceed that limit.
    let header_bytes: usize =
        headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum();
    let reason = if header_bytes > MAX_HEAD_BYTES {
        "the request headers exceed 64 KiB"
    } else if !has_matching_authority(head, target) {
        "the `Host` header differs from the connection's host"
    } else if !has_matching_length(headers, body_length)
        || !has_supported_transfer_encoding(headers)
    {
        "`Content-Length` or `Transfer-Encoding` makes the body length ambiguous"
    } else if headers.keys().any(|name| is_listed_header(name, &TARGET_OVERRIDE_HEADERS)) {
        "a header overrides the request's path or host"
    } else {
        return Ok(());
    };
    Err(Denial::from_ambiguity(reason))
}

fn has_matching_authority(head: &Parts, target: &FlowTarget) -> bool {
    let matches_target = |authority: &Authority| {
        !authority.as_str().contains('@')
            && is_same_host(authority.host(), &target.host)
            && authority.port_u16().is_none_or(|port| port == target.port)
    };
    let mut hosts = head.headers.get_all(HOST).iter();
    hosts.all(|host| Authority::try_from(host.as_bytes()).as_ref().is_ok_and(matches_target))
        && head.uri.authority().is_none_or(matches_target)
}

fn has_matching_length(headers: &HeaderMap, body_length: Option<u64>) -> bool {
    headers.get_all(CONTENT_LENGTH).iter().all(|value| {
        let declared_length = value.to_str().ok().and_then(|text| text.parse().ok());
        body_length.is_some() && declared_length == body_length
    })
}

/// hyper decodes no transfer encoding other than a single `chunked`.
pub fn has_supported_transfer_encoding(headers: &HeaderMap) -> bool {
    let mut encodings = headers.get_all(TRANSFER_ENCODING).iter();
    encodings.next().is_none_or(|encoding| encoding.as_bytes().eq_ignore_ascii_case(b"chunked"))
        && encodings.next().is_none()
}

/// Returns the request's method, followed by each method that a header or the query overrides it with.
pub fn list_effective_methods(head: &Parts) -> Vec<String> {
    let header_overrides = head
        .headers
        .iter()
        .filter(|(name, _)| is_listed_header(name, &METHOD_OVERRIDE_HEADERS))
        .map(|(_, value)| String::from_utf8_lossy(value.as_bytes()));
    let query_overrides = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes())
        .filter(|(name, _)| name == "_method")
        .map(|(_, value)| value);
    let mut methods = vec![head.method.to_string()];
    for method in header_overrides.chain(query_overrides) {
        let method = method.to_ascii_uppercase();
        if !methods.contains(&method) {
            methods.push(method);
        }
    }
    methods
}

/// Treats `_` as `-`, as CGI and the interfaces derived from it do.
fn is_listed_header(name: &HeaderName, listed_names: &[&str]) -> bool {
    name.as_str().starts_with('x') && listed_names.contains(&&*name.as_str().replace('_', "-"))
}

pub fn is_websocket(headers: &HeaderMap) -> bool {
    headers.get(UPGRADE).is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

/// WebSocket is the only upgrade that is forwarded, because another protocol could transport
/// requests that bypass the policy.
pub fn remove_hop_by_hop_headers(headers: &mut HeaderMap, is_websocket: bool) {
    let te_trailers = headers.remove(TE).filter(|value| value == "trailers");
    let connection_options: Vec<_> = headers
        .get_all(CONNECTION)
        .iter()
        .filter_map(|value| value.to_str().ok())
        .flat_map(|value| value.split(','))
        .map(str::trim)
        .collect();
    let is_hop_by_hop = |name: &&HeaderName| {
        HOP_BY_HOP_HEADERS.contains(name)
            || connection_options.iter().any(|option| option.eq_ignore_ascii_case(name.as_str()))
    };
    let removed_names: Vec<_> = headers.keys().filter(is_hop_by_hop).cloned().collect();
    for name in removed_names {
        headers.remove(name);
    }
    if let Some(value) = te_trailers {
        headers.insert(TE, value);
    }
    if is_websocket {
        headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
    }
}
