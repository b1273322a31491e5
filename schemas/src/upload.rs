//! The payload of the `upload` event, which links a request to the files whose content it carries.

use std::ops::Not;

use minicbor::{Decode, Encode};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{WORKSPACE, named_enum};

/// The result of searching a request's body and URL for the workspace files that the run had read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema, Encode, Decode)]
#[schemars(rename = "Upload")]
pub struct UploadEvent {
    /// The `seq` of the request's `http` event.
    #[n(0)]
    #[serde(rename = "http")]
    pub http_seq: u64,
    #[n(1)]
    pub host: String,
    /// False if the request was denied, so that the files did not leave.
    #[n(2)]
    pub allowed: bool,
    /// The files that existed before the run come first, and then the largest matches.
    #[n(3)]
    pub files: Vec<SentFile>,
    /// Whether a limit ended the search, so that the request may carry other files too.
    #[n(4)]
    #[serde(skip_serializing_if = "Not::not")]
    pub truncated: bool,
}

/// A workspace file whose content a request carries.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, JsonSchema, Encode, Decode)]
pub struct SentFile {
    /// The absolute path in the sandbox.
    #[n(0)]
    pub path: String,
    /// False if the request carries only a part of the file.
    #[n(1)]
    #[serde(rename = "complete")]
    pub is_complete: bool,
    /// The approximate number of the file's bytes that the request carries.
    #[n(2)]
    #[serde(rename = "bytes")]
    pub matched_bytes: u64,
    /// The encodings that were decoded to find the content, outermost first.
    #[n(3)]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub encodings: Vec<UploadEncoding>,
}

impl SentFile {
    /// The path relative to the workspace.
    pub fn relative_path(&self) -> &str {
        self.path.trim_prefix(WORKSPACE).trim_prefix('/')
    }
}

named_enum! {
    UploadEncoding {
        /// The standard or the URL-safe alphabet.
        0 Base64 = "base64",
        1 Hex = "hex",
        /// The backslash escapes of a JSON string.
        2 Json = "json",
        /// The percent-encoding of a URL or a form.
        3 Percent = "percent",
        /// A gzip or zlib stream, or a member of a zip archive.
        4 Compressed = "compressed",
    }
}

impl UploadEncoding {
    /// Whether a person could not recognise the content in this encoding.
    pub fn is_opaque(self) -> bool {
        !matches!(self, Self::Json | Self::Percent)
    }
}

/// Formats a list of `(name, is_complete)`, such as "a.csv, part of b.csv and 2 other files".
pub fn format_sent_files<'a>(
    files: impl IntoIterator<Item = (&'a str, bool)>,
    max_name_count: usize,
) -> String {
    let mut files = files.into_iter();
    let format_name =
        |(name, is_complete)| format!("{}{name}", if is_complete { "" } else { "part of " });
    let mut names: Vec<_> = files.by_ref().take(max_name_count).map(format_name).collect();
    if let other_count @ 1.. = files.count() {
        names.push(crate::text::format_count(other_count, "other file"));
    }
    match names.split_last() {
        Some((last_name, names @ [_, ..])) => format!("{} and {last_name}", names.join(", ")),
        _ => names.concat(),
    }
}
