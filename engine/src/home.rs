use std::env;
use std::path::{self, PathBuf};

use alibi_assets::Cache;
use alibi_recorder::RunStore;
use alibi_schemas::error::IoContext;
use bytesize::ByteSize;
use etcetera::BaseStrategy;
use etcetera::base_strategy::Xdg;

use crate::error::{Error, Result};

/// The run store and the cache on this machine.
#[derive(Clone, Debug)]
pub struct Home {
    pub store: RunStore,
    pub cache: Cache,
}

impl Home {
    /// Uses `ALIBI_HOME` and `ALIBI_CACHE`, which default to the XDG data and cache directories.
    pub fn from_environment() -> Result<Self> {
        let store_root = resolve_directory("ALIBI_HOME", Xdg::data_dir)?;
        let cache_root = resolve_directory("ALIBI_CACHE", Xdg::cache_dir)?;
        let max_cache_bytes = match env::var("ALIBI_CACHE_SIZE") {
            Ok(size) => size.parse::<ByteSize>().map_err(Error::InvalidCacheSize)?.0,
            Err(_) => Cache::DEFAULT_MAX_BYTES,
        };
        Ok(Self {
            store: RunStore::new(store_root),
            cache: Cache::new(cache_root, max_cache_bytes),
        })
    }
}

fn resolve_directory(variable_name: &str, get_xdg_base: fn(&Xdg) -> PathBuf) -> Result<PathBuf> {
    if let Some(directory) = env::var_os(variable_name).filter(|value| !value.is_empty()) {
        return Ok(path::absolute(&directory).with_path("resolve", &directory)?);
    }
    let xdg = Xdg::new().or(Err(Error::HomeNotFound))?;
    Ok(get_xdg_base(&xdg).join("alibi"))
}
