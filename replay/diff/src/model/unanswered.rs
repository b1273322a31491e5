//! The requests and statements that have no recorded response. The server may have executed them.

use alibi_schemas::network::NO_RESPONSE;
use alibi_schemas::{Event, EventKind};

use crate::describe::{format_request, format_statement};
use crate::text::format_excerpt;

const MAX_LISTED_COUNT: usize = 10;

#[derive(Default)]
pub struct UnansweredRequests {
    /// The `seq` and an excerpt of the first [`MAX_LISTED_COUNT`] requests.
    pub listed: Vec<(u64, String)>,
    pub unlisted_count: usize,
}

impl UnansweredRequests {
    pub fn add_event(&mut self, event: &Event) {
        if event.kind.error().is_none_or(|error| error != NO_RESPONSE) {
            return;
        }
        let request = match &event.kind {
            EventKind::Http(http) => format_request(http),
            EventKind::Sql(sql) => format_statement(sql),
            _ => return,
        };
        if self.listed.len() < MAX_LISTED_COUNT {
            self.listed.push((event.seq, format_excerpt(&request)));
        } else {
            self.unlisted_count += 1;
        }
    }
}
