//! Decides what is stored of a server's response.

use std::sync::Arc;

use alibi_schemas::text::truncate_text;
use hyper::body::Body as _;
use hyper::header::{ACCEPT_ENCODING, CONTENT_ENCODING, RANGE};
use hyper::{HeaderMap, Response, StatusCode};

use super::exchange::HttpExchange;
use super::response_capture::{ResponseBudget, ResponseCapture, select_stored_headers};
use crate::body::HttpBody;
use crate::credentials::is_token_endpoint;

const MAX_RANGE_LENGTH: usize = 256;

pub struct ResponseRecorder {
    /// A client that did not request an encoding keeps the encoded bytes, as for a `.tar.gz`.
    client_decodes: bool,
}

impl ResponseRecorder {
    /// Also records the range of the request with `headers`, which the gateway has not changed yet.
    pub fn from_request(exchange: &HttpExchange, headers: &HeaderMap) -> Self {
        if let Some(range) = headers.get(RANGE).and_then(|value| value.to_str().ok()) {
            let range = exchange.flow().redactor.redact_text(range);
            let range = truncate_text(&range, MAX_RANGE_LENGTH).into_owned();
            exchange.update_event(|event| event.range = Some(range));
        }
        Self {
            client_decodes: headers.get(ACCEPT_ENCODING).is_some_and(|value| value != "identity"),
        }
    }

    /// `response` is the one that the sandbox receives, in which the credentials are masked.
    pub fn record_response(
        self,
        exchange: &HttpExchange,
        response: &Response<HttpBody>,
        budget: &Arc<ResponseBudget>,
    ) {
        let mut stores_body = false;
        exchange.update_event(|event| {
            stores_body =
                event.api.is_none() && !budget.is_exhausted() && !is_token_endpoint(&event.path);
            if stores_body || event.api.is_some() {
                event.response_headers = Some(select_stored_headers(response.headers()));
            }
        });
        if stores_body && response.status() != StatusCode::SWITCHING_PROTOCOLS {
            let is_decodable =
                self.client_decodes && response.status() != StatusCode::PARTIAL_CONTENT;
            let encoding = response.headers().get(CONTENT_ENCODING).filter(|_| is_decodable);
            let min_size = response.body().size_hint().lower();
            exchange.store_response(ResponseCapture::new(
                budget.clone(),
                min_size,
                encoding.cloned(),
            ));
        }
    }
}
