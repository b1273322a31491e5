//! The compiled sets of probes, and the kernel symbols that each one needs.

use aya::{Btf, include_bytes_aligned};
use aya_obj::btf::BtfKind;
use object::{Object, ObjectSymbol};

const TRACEPOINT_PREFIX: &str = "btf_trace_";
const ATTACH_TYPES: [&str; 6] = ["fentry", "fexit", "kprobe", "kretprobe", "tp_btf", "tracepoint"];

/// Each variant is compiled from the C file of the same name.
#[derive(Clone, Copy, PartialEq)]
pub enum ProbeSet {
    Trampolines,
    Kprobes,
    Tracepoints,
}

impl ProbeSet {
    pub fn object_bytes(self) -> &'static [u8] {
        match self {
            Self::Trampolines => include_bytes_aligned!(concat!(env!("OUT_DIR"), "/trampolines.o")),
            Self::Kprobes => include_bytes_aligned!(concat!(env!("OUT_DIR"), "/kprobes.o")),
            Self::Tracepoints => include_bytes_aligned!(concat!(env!("OUT_DIR"), "/tracepoints.o")),
        }
    }

    /// Returns whether `btf` has every function that this set hooks.
    pub fn matches_kernel(self, btf: &Btf) -> bool {
        self.list_symbols().iter().all(|name| {
            name.starts_with(TRACEPOINT_PREFIX)
                || btf.id_by_type_name_kind(name, BtfKind::Func).is_ok()
        })
    }

    /// Returns the BTF names of the hooked functions and tracepoints, sorted.
    fn list_symbols(self) -> Vec<String> {
        let object = object::File::parse(self.object_bytes()).expect("the probes are valid ELF");
        let hooks = object.symbols().filter_map(|symbol| parse_program_name(symbol.name().ok()?));
        let mut symbols: Vec<_> = hooks
            .map(|(attach_type, target)| match attach_type {
                "tp_btf" | "tracepoint" => format!("{TRACEPOINT_PREFIX}{target}"),
                _ => target.to_owned(),
            })
            .collect();
        symbols.sort();
        symbols.dedup();
        symbols
    }
}

/// Splits a program's name into its attach type and its target.
pub fn parse_program_name(name: &str) -> Option<(&str, &str)> {
    name.split_once("__").filter(|(attach_type, _)| ATTACH_TYPES.contains(attach_type))
}

/// A guest kernel's BTF must have every name of one of these sets.
pub fn list_guest_symbol_sets() -> Vec<Vec<String>> {
    vec![ProbeSet::Trampolines.list_symbols(), ProbeSet::Kprobes.list_symbols()]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_set_lists_the_symbols_of_its_kernel_versions() {
        let has_symbol =
            |set: ProbeSet, name: &str| set.list_symbols().iter().any(|symbol| symbol == name);
        assert!(has_symbol(ProbeSet::Trampolines, "do_filp_open"));
        assert!(has_symbol(ProbeSet::Trampolines, "btf_trace_sched_process_exec"));
        assert!(has_symbol(ProbeSet::Kprobes, "filename_unlinkat"));
        assert!(has_symbol(ProbeSet::Kprobes, "btf_trace_sys_exit"));
        assert!(!has_symbol(ProbeSet::Kprobes, "do_filp_open"));
    }
}
