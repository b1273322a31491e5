//! Build fixtures: the zstd sources, and a Debian image with a toolchain.

use std::path::{Path, PathBuf};
use std::process::Command;

pub const TOOLCHAIN_IMAGE: &str = "debian:gcc,git,libc6-dev,make,postgresql-client,python3-asyncpg,python3-pytest,python3-toolz,strace";

/// Copies the source of zstd's library, which Cargo has fetched for alibi's own build. The makefile
/// compiles the directories in `PARTS`.
pub fn copy_zstd_source(destination: &Path) {
    const MAKEFILE: &str =
        "libzstd.a: $(patsubst %.c,%.o,$(wildcard $(PARTS:%=%/*.c)))\n\tar rcs $@ $^\n";
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args([
        "metadata",
        "--format-version=1",
        "--offline",
        "--filter-platform=x86_64-unknown-linux-gnu",
    ]);
    let metadata = cargo.current_dir(env!("CARGO_MANIFEST_DIR")).output().unwrap().stdout;
    let metadata: serde_json::Value = serde_json::from_slice(&metadata).unwrap();
    let package = metadata["packages"]
        .as_array()
        .unwrap()
        .iter()
        .find(|package| package["name"] == "zstd-sys");
    let library = PathBuf::from(package.unwrap()["manifest_path"].as_str().unwrap())
        .with_file_name("zstd/lib/.");
    assert!(Command::new("cp").arg("-r").arg(library).arg(destination).status().unwrap().success());
    std::fs::write(destination.join("Makefile"), MAKEFILE).unwrap();
}
