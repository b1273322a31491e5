//! Builds QEMU's command line.

use std::ffi::OsString;
use std::os::fd::RawFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::backend::Accelerator;
use crate::config::{BootFiles, KERNEL_ARGUMENTS, VmHardware};

/// The x86-64-v2 level, which prebuilt programs require. Wider vector and string instructions are
/// slower to emulate than the fallback code that programs use without them.
const EMULATED_CPU: &str =
    "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,+aes,+pclmulqdq,+rdrand,+arat,-svm";

/// The backing of the guest's memory.
pub enum GuestMemory {
    Anonymous,
    /// A shared mapping of a new file, which becomes the memory file of a snapshot.
    SharedFile(PathBuf),
    /// A private mapping of a file that QEMU opens read-only, which needs QEMU 8.2.
    ReadOnlyFile(PathBuf),
    /// A private mapping of a file that QEMU opens with `O_RDWR`, but never writes.
    PrivateFile(PathBuf),
}

#[derive(Default)]
pub struct QemuArguments(Vec<OsString>);

impl QemuArguments {
    pub fn as_slice(&self) -> &[OsString] {
        &self.0
    }

    /// Splits `arguments` at each space.
    pub fn push_arguments(&mut self, arguments: &str) {
        self.0.extend(arguments.split(' ').map(Into::into));
    }

    fn push_option(&mut self, name: &str, value: impl Into<OsString>) {
        self.0.extend([name.into(), value.into()]);
    }

    pub fn add_machine(&mut self, hardware: VmHardware, accelerator: Accelerator) {
        self.push_arguments("-nodefaults -no-user-config -no-reboot -display none");
        self.push_arguments("-machine microvm,acpi=on,rtc=on,usb=off,pcie=off,memory-backend=ram");
        // Otherwise a VM that was saved while paused would be restored as paused.
        self.push_arguments("-global migration.store-global-state=off");
        self.push_arguments(&format!("-m {} -smp {}", hardware.memory_mib, hardware.cpus));
        match accelerator {
            Accelerator::Kvm => self.push_arguments("-accel kvm -cpu host"),
            Accelerator::Tcg => self.push_arguments(&format!("-accel tcg -cpu {EMULATED_CPU}")),
        }
    }

    pub fn add_memory(&mut self, memory: &GuestMemory, memory_mib: u64) {
        let common_options = format!("id=ram,size={memory_mib}M");
        let format_file_backend = |path: &Path, share_options: &str| {
            // QEMU escapes a comma in an option value by doubling it.
            let path = path.to_string_lossy().replace(',', ",,");
            format!("memory-backend-file,{common_options},{share_options},mem-path={path}")
        };
        let object = match memory {
            GuestMemory::Anonymous => format!("memory-backend-ram,{common_options}"),
            GuestMemory::SharedFile(path) => format_file_backend(path, "share=on"),
            GuestMemory::ReadOnlyFile(path) => {
                format_file_backend(path, "share=off,readonly=on,rom=off")
            }
            GuestMemory::PrivateFile(path) => format_file_backend(path, "share=off"),
        };
        self.push_option("-object", object);
    }

    pub fn add_boot_files(&mut self, boot_files: &BootFiles, accelerator: Accelerator) {
        self.push_option("-kernel", boot_files.kernel.elf_path());
        self.push_option("-initrd", boot_files.initramfs.path());
        let accelerator_arguments = match accelerator {
            // The second QEMU of a checkpoint would save its own kvm-clock, not the guest's.
            Accelerator::Kvm => "no-kvmclock",
            // An emulated CPU has no speculative execution to mitigate. QEMU translates code again
            // for each load address, so ASLR makes a short program four times slower.
            Accelerator::Tcg => "mitigations=off norandmaps",
        };
        let tsc_khz = measure_tsc_khz();
        let command_line =
            format!("{KERNEL_ARGUMENTS} {accelerator_arguments} tsc_early_khz={tsc_khz}");
        self.push_option("-append", command_line);
    }

    pub fn add_drive(&mut self, index: usize, fd: RawFd, is_read_only: bool) {
        let read_only = if is_read_only { "on" } else { "off" };
        self.push_arguments(&format!(
            "-add-fd fd={fd},set={index} \
             -blockdev driver=file,node-name=drive{index},filename=/dev/fdset/{index},\
             read-only={read_only},locking=off,drop-cache=off,cache.no-flush=on \
             -device virtio-blk-device,drive=drive{index},werror=report"
        ));
    }

    pub fn add_serial_console(&mut self, fd: RawFd) {
        self.push_arguments(&format!(
            "-add-fd fd={fd},set=9 -chardev file,id=console,path=/dev/fdset/9,append=on \
             -serial chardev:console"
        ));
    }

    pub fn add_socket(&mut self, id: &str, fd: RawFd) {
        self.push_arguments(&format!("-chardev socket,id={id},fd={fd}"));
    }

    /// Connects the sockets with the ids `monitor`, `stream`, `flows` and `ports` to their devices.
    pub fn add_socket_devices(&mut self, port_name: &str) {
        self.push_arguments(&format!(
            "-mon chardev=monitor,mode=control -device virtio-serial-device,max_ports=4 \
             -device virtserialport,chardev=stream,name={port_name} \
             -device virtserialport,chardev=flows,name={port_name}.flows \
             -device virtserialport,chardev=ports,name={port_name}.ports"
        ));
    }
}

/// Measures the frequency of the host's time-stamp counter, which the guest reads directly. The
/// guest's own calibration against an emulated timer often fails on a loaded host, and the guest
/// then hangs or has a wrong clock.
fn measure_tsc_khz() -> u128 {
    let (start_time, start_ticks) = sample_tsc();
    std::thread::sleep(Duration::from_millis(10));
    let (end_time, end_ticks) = sample_tsc();
    u128::from(end_ticks.wrapping_sub(start_ticks)) * 1_000_000 / (end_time - start_time).as_nanos()
}

/// Returns the fastest of five readings, because the thread can be preempted during one.
fn sample_tsc() -> (Instant, u64) {
    let readings = [(); 5].map(|()| {
        let time = Instant::now();
        #[allow(unsafe_code)]
        // SAFETY: every x86-64 CPU has the RDTSC instruction.
        let ticks = unsafe { std::arch::x86_64::_rdtsc() };
        (time.elapsed(), time, ticks)
    });
    let (_, time, ticks) = readings.into_iter().fold(readings[0], Ord::min);
    (time, ticks)
}
