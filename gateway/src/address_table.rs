//! The synthetic IP address of each name that the sandbox has resolved.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Mutex;

use alibi_schemas::network::{SANDBOX_NETWORKS, SYNTHETIC_NETWORKS};

use crate::mutex::lock_mutex;

/// The offsets of the first name's addresses in their networks. Checkpoints depend on them.
const FIRST_IPV4_OFFSET: u32 = 1 << 8;
const FIRST_IPV6_OFFSET: u128 = 1 << 16;
const MAX_NAME_COUNT: usize = 1 << 16;
/// Lower than [`MAX_NAME_COUNT`], so that denied names cannot exhaust the table.
const MAX_NAME_COUNT_FOR_DENIED: usize = MAX_NAME_COUNT / 2;

/// Entries are never removed, so an address that a client has cached never maps to another name.
#[derive(Default)]
pub struct AddressTable(Mutex<NameEntries>);

#[derive(Default)]
struct NameEntries {
    indexes_by_name: HashMap<String, u32>,
    names: Vec<String>,
}

/// The two addresses of one name.
#[derive(Clone, Copy)]
pub struct SyntheticAddresses {
    pub ipv4: Ipv4Addr,
    pub ipv6: Ipv6Addr,
}

impl AddressTable {
    /// Creates a table in which `names` already have addresses, assigned in order.
    pub fn from_names(names: &[String]) -> Self {
        let table = Self::default();
        for name in names {
            table.assign_addresses(name, true);
        }
        table
    }

    /// Returns the existing or newly assigned addresses of `name`, or `None` if the table is full.
    pub fn assign_addresses(&self, name: &str, is_allowed: bool) -> Option<SyntheticAddresses> {
        let max_name_count = if is_allowed { MAX_NAME_COUNT } else { MAX_NAME_COUNT_FOR_DENIED };
        let entries = &mut *lock_mutex(&self.0);
        if !entries.indexes_by_name.contains_key(name) && entries.names.len() < max_name_count {
            entries.indexes_by_name.insert(name.into(), entries.names.len() as u32);
            entries.names.push(name.into());
        }
        let index = *entries.indexes_by_name.get(name)?;
        let (ipv4_network, ipv6_network) = SYNTHETIC_NETWORKS;
        Some(SyntheticAddresses {
            ipv4: (ipv4_network.to_bits() + FIRST_IPV4_OFFSET + index).into(),
            ipv6: (ipv6_network.to_bits() + FIRST_IPV6_OFFSET + u128::from(index)).into(),
        })
    }

    /// Returns the name that `address` is assigned to, or was assigned to by an earlier release.
    pub fn find_name(&self, address: IpAddr) -> Option<String> {
        [SYNTHETIC_NETWORKS, SANDBOX_NETWORKS].into_iter().find_map(
            |(ipv4_network, ipv6_network)| {
                let index = match address.to_canonical() {
                    IpAddr::V4(ipv4) => ipv4
                        .to_bits()
                        .checked_sub(ipv4_network.to_bits() + FIRST_IPV4_OFFSET)?
                        .into(),
                    IpAddr::V6(ipv6) => {
                        ipv6.to_bits().checked_sub(ipv6_network.to_bits() + FIRST_IPV6_OFFSET)?
                    }
                };
                lock_mutex(&self.0).names.get(usize::try_from(index).ok()?).cloned()
            },
        )
    }
}
