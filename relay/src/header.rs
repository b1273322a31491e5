//! The header that opens a flow: its destination, and the process that owns its socket.

use std::net::SocketAddr;
use std::str::FromStr;

use alibi_schemas::ProcessKey;
use alibi_schemas::network::SocketOwner;
use http::{HeaderMap, Request};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

/// The kernel's `PATH_MAX`.
const MAX_PROGRAM_PATH_BYTES: usize = 4096;
/// Enough for the longest program path with every byte percent-encoded.
pub(crate) const MAX_HEADER_BYTES: u32 = 16 << 10;
const PATH_ESCAPE_SET: &AsciiSet = &CONTROLS.add(b' ').add(b'%');
const RESOLVER_DESTINATION: &str = "resolver";

/// The metadata of one flow. The sandbox sends it, so the gateway cannot verify `owner`.
#[derive(Clone, Debug, PartialEq)]
pub struct FlowHeader {
    pub destination: FlowDestination,
    pub owner: Option<SocketOwner>,
}

/// The destination address of a flow from the sandbox.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FlowDestination {
    /// The flow is one UDP DNS query and its response.
    Resolver,
    Tcp(SocketAddr),
}

impl FlowHeader {
    pub(crate) fn encode(&self) -> http::Result<Request<()>> {
        let destination = match self.destination {
            FlowDestination::Resolver => RESOLVER_DESTINATION.into(),
            FlowDestination::Tcp(address) => address.to_string(),
        };
        let mut request = Request::post("http://gateway/").header("to", destination);
        if let Some(SocketOwner { process, program }) = &self.owner {
            request = request.header("pid", process.pid).header("start", process.pid_start);
            // An oversized header could close the HTTP/2 connection, and a truncated path would be wrong.
            if let Some(program) =
                program.as_ref().filter(|path| path.len() <= MAX_PROGRAM_PATH_BYTES)
            {
                let escaped_path = utf8_percent_encode(program, PATH_ESCAPE_SET).to_string();
                request = request.header("program", escaped_path);
            }
        }
        request.body(())
    }

    pub(crate) fn decode(headers: &HeaderMap) -> Option<Self> {
        let destination = if headers.get("to")? == RESOLVER_DESTINATION {
            FlowDestination::Resolver
        } else {
            FlowDestination::Tcp(parse_header_value(headers, "to")?)
        };
        let program = parse_header_value::<String>(headers, "program")
            .and_then(|escaped_path| {
                Some(percent_decode_str(&escaped_path).decode_utf8().ok()?.into_owned())
            })
            .filter(|path| path.len() <= MAX_PROGRAM_PATH_BYTES);
        let owner =
            (parse_header_value(headers, "pid").zip(parse_header_value(headers, "start"))).map(
                |(pid, pid_start)| SocketOwner { process: ProcessKey { pid, pid_start }, program },
            );
        Some(Self { destination, owner })
    }
}

pub(crate) fn parse_header_value<T: FromStr>(headers: &HeaderMap, name: &str) -> Option<T> {
    headers.get(name)?.to_str().ok()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use std::net::IpAddr;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn header_round_trips(address: Option<(IpAddr, u16)>, owner: Option<(u32, u64, Option<Vec<char>>)>) {
            let header = FlowHeader {
                destination: address.map_or(FlowDestination::Resolver, |address| FlowDestination::Tcp(address.into())),
                owner: owner.map(|(pid, pid_start, program)| SocketOwner {
                    process: ProcessKey { pid, pid_start },
                    program: program.map(String::from_iter),
                }),
            };
            prop_assert_eq!(FlowHeader::decode(header.encode()?.headers()), Some(header));
        }

        #[test]
        fn header_decoded_from_random_values_round_trips(
            values in prop::array::uniform4("resolver|[0-9]{1,21}|10\\.0\\.0\\.1:[0-9]{1,6}|[ -~]{0,12}|%[0-9a-f]{2}")
        ) {
            let mut headers = HeaderMap::new();
            for (name, value) in ["to", "pid", "start", "program"].into_iter().zip(values) {
                headers.insert(name, value.parse()?);
            }
            if let Some(header) = FlowHeader::decode(&headers) {
                prop_assert_eq!(FlowHeader::decode(header.encode()?.headers()), Some(header));
            }
        }
    }
}
