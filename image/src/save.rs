//! Turns the tar file of a root filesystem into an image directory in the `docker save` layout.

use std::io::{self, BufReader};
use std::path::{Path, PathBuf};

use alibi_assets::EnvironmentVariables;
use fs_err::{self as fs, File};
use serde_json::json;

use crate::archive::DOCKER_MANIFEST_FILE;
use crate::digest::{DIGEST_PREFIX, HashingReader, compute_digest};
use crate::error::Result;
use crate::source::ImageSource;

const LAYER_FILE: &str = "layer.tar";

/// Returns the path in `directory` at which [`write_image_manifest`] expects the tar file.
pub fn build_layer_path(directory: &Path) -> PathBuf {
    directory.join(LAYER_FILE)
}

/// Writes the config and `manifest.json` for the layer in `directory`, and returns its source.
pub fn write_image_manifest(
    directory: &Path,
    environment: &EnvironmentVariables,
) -> Result<ImageSource> {
    let mut layer = HashingReader::new(BufReader::new(File::open(build_layer_path(directory))?));
    io::copy(&mut layer, &mut io::sink())?;
    let variables: Vec<_> =
        environment.iter().map(|(name, value)| format!("{name}={value}")).collect();
    let config = json!({
        "architecture": "amd64",
        "os": "linux",
        "config": {"Env": variables},
        "rootfs": {"type": "layers", "diff_ids": [layer.into_digest()]},
    })
    .to_string();
    let config_file = format!("{}.json", &compute_digest(config.as_bytes())[DIGEST_PREFIX.len()..]);
    fs::write(directory.join(&config_file), config)?;
    let manifest = json!([{"Config": config_file, "Layers": [LAYER_FILE]}]);
    fs::write(directory.join(DOCKER_MANIFEST_FILE), manifest.to_string())?;
    Ok(ImageSource::Archive(directory.into()))
}
