//! A standalone HTML report, which is written in small fragments. Its Content Security Policy allows
//! only its own style and script, by their hashes, and no request.

mod content;
mod files;
mod findings;
mod network;
mod network_summary;
mod overview;
mod page;
mod text;
mod timeline;
mod transcript;
mod writer;

pub use page::write_html;
