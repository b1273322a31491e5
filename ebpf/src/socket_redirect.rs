//! Loads the programs of `socket_redirect.c`, which redirect the sandbox's connections to its relay.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::os::fd::{AsFd, BorrowedFd};

use alibi_schemas::ProcessKey;
use alibi_schemas::network::SocketOwner;
use aya::maps::{HashMap, IterableMap, MapData, SockMap};
use aya::programs::{BtfTracePoint, Program, ProgramError, SkLookup};
use aya::{Btf, Ebpf, EbpfLoader};
use fs_err::File;

use crate::layout::{
    RecordHeader, SANDBOX_V4, SANDBOX_V6_FIRST, SANDBOX_V6_LAST, SOCKET_OWNER_BYTES,
};
use crate::load::LoadError;
use crate::path::take_path;
use crate::scope::ProbeScope;

const OBJECT_BYTES: &[u8] =
    aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/socket_redirect.o"));

/// The source addresses of a sandbox's connections.
pub const SANDBOX_ADDRESSES: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::from_bits(SANDBOX_V4)),
    IpAddr::V6(Ipv6Addr::from_bits((SANDBOX_V6_FIRST as u128) << 96 | SANDBOX_V6_LAST as u128)),
];

/// The attached programs. They redirect no connection until [`SocketRedirect::set_listener`] is called.
pub struct SocketRedirect {
    programs: Ebpf,
    socket_owners: HashMap<MapData, u64, [u8; SOCKET_OWNER_BYTES]>,
}

impl SocketRedirect {
    /// Attaches to the caller's network namespace. `cgroup_id` has the same meaning as in
    /// [`AttachedProbes::attach`](crate::AttachedProbes::attach).
    pub fn attach(scope: ProbeScope, cgroup_id: u64) -> Result<Self, LoadError> {
        let btf = Btf::from_sys_fs()?;
        let mut programs = EbpfLoader::new()
            .btf(&btf)
            .override_global("workload_cgroup", &cgroup_id, true)
            .override_global("uses_namespace_pids", &u8::from(scope != ProbeScope::Guest), true)
            .load(OBJECT_BYTES)?;
        let namespace = File::open("/proc/self/ns/net")?;
        for (name, program) in programs.programs_mut() {
            let attach_program = |program: &mut Program| -> Result<(), ProgramError> {
                if name == "redirect_connection" {
                    let program: &mut SkLookup = program.try_into()?;
                    program.load().and_then(|()| program.attach(&namespace).map(drop))
                } else {
                    let program: &mut BtfTracePoint = program.try_into()?;
                    program.load("net_dev_queue", &btf).and_then(|()| program.attach().map(drop))
                }
            };
            attach_program(program)
                .map_err(|source| LoadError::Hook { hook: name.into(), source })?;
        }
        let socket_owners = programs
            .take_map("socket_owners")
            .ok_or(LoadError::MissingItem("socket_owners".into()))?;
        Ok(Self { programs, socket_owners: socket_owners.try_into()? })
    }

    /// Sets the socket that accepts the redirected TCP connections.
    pub fn set_listener(&mut self, listener: &TcpListener) -> Result<(), LoadError> {
        let map =
            self.programs.map_mut("listener").ok_or(LoadError::MissingItem("listener".into()))?;
        Ok(SockMap::try_from(map)?.set(0, listener, 0)?)
    }

    /// Returns the process that connected over TCP from `port` to `destination`. If `destination` is
    /// `None`, returns the process that last sent a UDP datagram from `port`.
    pub fn find_socket_owner(
        &self,
        port: u16,
        destination: Option<SocketAddr>,
    ) -> Option<SocketOwner> {
        let destination_key = destination.map_or(0, |destination| {
            let address = match destination.ip() {
                IpAddr::V4(address) => address.to_bits(),
                IpAddr::V6(address) => address.to_bits() as u32,
            };
            u64::from(destination.port()) << 32 | u64::from(address)
        });
        let record = self.socket_owners.get(&(u64::from(port) << 48 | destination_key), 0).ok()?;
        let (header, tail) = record.split_at(size_of::<RecordHeader>());
        let header: RecordHeader = bytemuck::pod_read_unaligned(header);
        let program =
            tail.get(..header.tail_size as usize).and_then(|mut tail| take_path(&mut tail));
        let process = ProcessKey { pid: header.pid, pid_start: header.start_time };
        Some(SocketOwner { process, program: program.map(|program| program.path) })
    }
}

/// The only descriptor that [`SocketRedirect::find_socket_owner`] needs.
impl AsFd for SocketRedirect {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket_owners.map().fd().as_fd()
    }
}
