//! Payloads of the events for standard streams, the terminal and trace files.

use std::fmt;

use minicbor::{Decode, Encode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

use crate::named_enum;

named_enum! {
    /// A destination of the workload's output.
    #[schemars(rename = "Stream")]
    OutputStream {
        0 Stdout = "stdout",
        1 Stderr = "stderr",
        2 Terminal = "terminal",
    }
}

/// A terminal's size in character cells.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Encode, Decode)]
pub struct WindowSize {
    #[n(0)]
    pub columns: u16,
    #[n(1)]
    pub rows: u16,
}

/// A reference to content that is stored outside the hash chain. The chain contains only the hash,
/// so deleting the content leaves the chain valid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema, Encode, Decode)]
#[schemars(rename = "Blob")]
pub struct BlobRef {
    /// The content's BLAKE3 hash, in hex.
    #[cbor(n(0), with = "minicbor::bytes")]
    #[serde(serialize_with = "serialize_hex")]
    #[schemars(with = "String")]
    pub hash: [u8; 32],
    /// The content's length in bytes.
    #[n(1)]
    pub size: u32,
    /// The content's byte offset in the run's `output`, `process_output` or `traces` file.
    #[n(2)]
    pub offset: u64,
}

fn serialize_hex<S: Serializer>(bytes: &[u8; 32], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&fmt::from_fn(|formatter| {
        for byte in bytes {
            write!(formatter, "{byte:02x}")?;
        }
        Ok(())
    }))
}
