//! Checks that a kernel's ELF file can be booted directly and supports the probes.

use memchr::memmem;
use object::{Architecture, Object, ObjectSection};

/// The type and name fields of the ELF note XEN_ELFNOTE_PHYS32_ENTRY.
const PVH_NOTE: &[u8] = b"\x12\0\0\0Xen\0";
const VERSION_BANNER: &[u8] = b"Linux version ";

#[derive(Debug, PartialEq)]
pub struct KernelInfo<'a> {
    pub release: &'a str,
    btf: &'a [u8],
}

/// The error is the reason that `elf` is unusable.
pub fn inspect_kernel(elf: &[u8]) -> Result<KernelInfo<'_>, &'static str> {
    let file = object::File::parse(elf).map_err(|_| "the ELF file is corrupt")?;
    let read_section = |name| file.section_by_name(name)?.data().ok();
    let release =
        read_section(".rodata").and_then(find_release).ok_or("the file is not a Linux kernel")?;
    if file.architecture() != Architecture::X86_64 {
        return Err("its architecture is not x86-64");
    }
    if read_section(".notes").and_then(|notes| memmem::find(notes, PVH_NOTE)).is_none() {
        return Err("it has no PVH entry point (CONFIG_PVH)");
    }
    let btf = read_section(".BTF").ok_or("it has no BTF (CONFIG_DEBUG_INFO_BTF)")?;
    Ok(KernelInfo { release, btf })
}

fn find_release(rodata: &[u8]) -> Option<&str> {
    memmem::find_iter(rodata, VERSION_BANNER)
        .filter_map(|offset| {
            rodata[offset + VERSION_BANNER.len()..].split(|byte| *byte == b' ').next()
        })
        .filter_map(|token| str::from_utf8(token).ok())
        .find(|token| token.starts_with(char::is_numeric) && !token.contains('/'))
}

impl KernelInfo<'_> {
    /// BTF stores each name between two NUL bytes, and describes only built-in code.
    pub fn has_symbol(&self, symbol: &str) -> bool {
        memmem::find(self.btf, format!("\0{symbol}\0").as_bytes()).is_some()
    }

    /// Requires every symbol of at least one of `symbol_sets`. The error names a symbol from the
    /// set with the fewest missing.
    pub fn check_probe_support(&self, symbol_sets: &[Vec<String>]) -> Result<(), String> {
        if !self.has_symbol("bpf_loop") {
            return Err(format!("Linux {} is too old for the probes", self.release));
        }
        let missing_symbols = symbol_sets
            .iter()
            .map(|symbols| Vec::from_iter(symbols.iter().filter(|symbol| !self.has_symbol(symbol))))
            .min_by_key(Vec::len)
            .unwrap_or_default();
        match missing_symbols.first() {
            Some(symbol) => Err(format!("the symbol {symbol}, which a probe requires, is missing")),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn user_space_binary_is_rejected() {
        let elf = std::fs::read("/bin/sh").unwrap();
        assert_eq!(inspect_kernel(&elf), Err("the file is not a Linux kernel"));
    }
}
