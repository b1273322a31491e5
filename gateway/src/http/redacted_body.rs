//! Masks secrets in a response body and its trailers.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::HeaderMap;
use hyper::body::{Body, Frame, SizeHint};
use tokio::time::{Sleep, sleep};

use super::envelope::EnvelopeRedactor;
use super::exchange::HttpExchange;
use crate::body::HttpBody;
use crate::error::BoxError;
use crate::redact::StreamRedactor;

/// When the token at the end of a chunk, which could be the start of a secret, is sent.
pub enum ReleaseMode {
    /// At once, because the server never receives a secret.
    Immediate,
    /// With the next chunk. The body is finite, so its server does not wait for the client.
    NextChunk,
    /// With the next chunk, or after [`StreamRedactor::compute_release_delay`].
    Delayed,
    /// At the end of each message.
    MessageEnd(Box<EnvelopeRedactor>),
}

pub struct RedactedBody {
    /// `None` once the server's body has ended.
    body: Option<HttpBody>,
    /// The part of the last chunk that has not been masked yet.
    unread_input: Bytes,
    /// Sent after the last data frame.
    pending_trailers: Option<HeaderMap>,
    remaining_bytes: Option<u64>,
    redactor: StreamRedactor,
    mode: ReleaseMode,
    release_timer: Option<Pin<Box<Sleep>>>,
    exchange: Arc<HttpExchange>,
}

impl RedactedBody {
    pub fn new(
        body: HttpBody,
        redactor: StreamRedactor,
        mode: ReleaseMode,
        exchange: Arc<HttpExchange>,
    ) -> Self {
        let keeps_length = !matches!(mode, ReleaseMode::MessageEnd(_));
        Self {
            remaining_bytes: body.size_hint().exact().filter(|_| keeps_length),
            body: (!body.is_end_stream()).then_some(body),
            unread_input: Bytes::new(),
            pending_trailers: None,
            redactor,
            mode,
            release_timer: None,
            exchange,
        }
    }

    /// Returns the next masked bytes, which can be empty, or `None` after the last ones.
    fn poll_output(&mut self, context: &mut Context) -> Poll<Result<Option<Bytes>, BoxError>> {
        if !self.unread_input.is_empty() {
            return Poll::Ready(self.redact_input().map(Some));
        }
        let Some(body) = &mut self.body else { return Poll::Ready(Ok(None)) };
        let Poll::Ready(frame) = Pin::new(body).poll_frame(context) else {
            return self.poll_release_timer(context).map(|output| Ok(Some(output)));
        };
        self.release_timer = None;
        // After an error the buffered bytes are discarded, since they could be a partial secret.
        match frame.transpose()?.map(Frame::into_data) {
            Some(Ok(chunk)) => {
                self.unread_input = chunk;
                Poll::Ready(Ok(Some(Bytes::new())))
            }
            last_frame => {
                self.body = None;
                self.pending_trailers =
                    last_frame.and_then(|frame| frame.err()?.into_trailers().ok());
                Poll::Ready(match &self.mode {
                    ReleaseMode::MessageEnd(envelopes) if envelopes.is_inside_message() => {
                        Err("the server's body ends inside a gRPC message".into())
                    }
                    _ => Ok(Some(self.redactor.finish_message(&[]))),
                })
            }
        }
    }

    fn redact_input(&mut self) -> Result<Bytes, BoxError> {
        if let ReleaseMode::MessageEnd(envelopes) = &mut self.mode {
            return envelopes.redact_input(&mut self.unread_input, &mut self.redactor);
        }
        let chunk = std::mem::take(&mut self.unread_input);
        let is_last = self.body.as_ref().is_none_or(|body| body.size_hint().exact() == Some(0));
        Ok(match self.mode {
            ReleaseMode::Immediate => self.redactor.flush_chunk(&chunk),
            _ if is_last => self.redactor.finish_message(&chunk),
            _ => self.redactor.push_chunk(&chunk),
        })
    }

    fn poll_release_timer(&mut self, context: &mut Context) -> Poll<Bytes> {
        if matches!(self.mode, ReleaseMode::Delayed) && self.release_timer.is_none() {
            self.release_timer =
                self.redactor.compute_release_delay().map(|delay| Box::pin(sleep(delay)));
        }
        let Some(timer) = &mut self.release_timer else { return Poll::Pending };
        ready!(timer.as_mut().poll(context));
        self.release_timer = None;
        Poll::Ready(self.redactor.flush_chunk(&[]))
    }

    fn has_match(&self) -> bool {
        self.redactor.has_match()
            || matches!(&self.mode, ReleaseMode::MessageEnd(envelopes) if envelopes.has_match())
    }
}

impl Body for RedactedBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        while let Some(output) = ready!(self.poll_output(context))? {
            if self.has_match() {
                self.exchange.mark_redacted();
            }
            if !output.is_empty() {
                self.remaining_bytes = (self.remaining_bytes)
                    .map(|remaining_bytes| remaining_bytes.saturating_sub(output.len() as u64));
                return Poll::Ready(Some(Ok(Frame::data(output))));
            }
        }
        let Some(mut trailers) = self.pending_trailers.take() else { return Poll::Ready(None) };
        if self.exchange.flow().redactor.redact_headers(&mut trailers) {
            self.exchange.mark_redacted();
        }
        Poll::Ready(Some(Ok(Frame::trailers(trailers))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_none() && self.pending_trailers.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        self.remaining_bytes.map_or_default(SizeHint::with_exact)
    }
}
