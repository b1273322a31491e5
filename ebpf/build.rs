//! Compiles the probes with clang. `CLANG` names another compiler binary.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

#[allow(dead_code)]
#[path = "src/layout.rs"]
mod layout;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=probes");
    println!("cargo::rerun-if-env-changed=CLANG");
    let output_directory = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(output_directory.join("layout.h"), layout::generate_c_header())?;

    let clang = env::var("CLANG").unwrap_or_else(|_| "clang".into());
    for source_name in ["kprobes", "socket_redirect", "tracepoints", "trampolines"] {
        let result = Command::new(&clang)
            .args(["-target", "bpf", "-mcpu=v3", "-O2", "-g", "-nostdinc", "-Wall", "-Werror"])
            // These flags keep the build host's paths out of the object file.
            .arg("-fdebug-compilation-dir=.")
            .arg(format!("-fdebug-prefix-map={}=.", output_directory.display()))
            .arg("-I")
            .arg(&output_directory)
            .args(["-c", &format!("probes/{source_name}.c"), "-o"])
            .arg(output_directory.join(format!("{source_name}.o")))
            .status();
        match result {
            Ok(status) if status.success() => {}
            Ok(_) => return Err("clang could not compile the probes".into()),
            Err(error) => {
                println!(
                    "cargo::error=cannot run {clang} to compile the probes ({error}): install \
                     clang 14 or later, or run `make deps`"
                );
                break;
            }
        }
    }
    Ok(())
}
