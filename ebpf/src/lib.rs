//! The kernel probes: loading them, reading their ring buffer, and decoding their records into
//! events. They report only the processes of one cgroup subtree.

mod decode;
mod environment;
mod errno;
mod file_events;
mod hints;
mod ids;
mod kprobes;
mod layout;
mod load;
mod output;
mod path;
mod probe_set;
mod scope;
mod skips;
mod socket_events;
mod socket_redirect;
mod syscall_events;
mod syscall_table;

pub use decode::{DecodeError, ProbeDecoder, ProbeEvent, ProbePayload};
pub use hints::{FileHint, HintScanner};
pub use ids::{FIRST_HOST_ID, MAPPED_ID_COUNT, to_sandbox_id};
pub use layout::RELAY_PORT;
pub use load::{AttachedProbes, LoadError};
pub use output::CapturedOutput;
pub use probe_set::list_guest_symbol_sets;
pub use scope::ProbeScope;
pub use socket_redirect::{SANDBOX_ADDRESSES, SocketRedirect};
