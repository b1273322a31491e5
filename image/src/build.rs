//! Builds the drive for an image source, through the cache.
//!
//! A drive is cached under its image's digest. A separate *pointer* entry maps the source to that
//! digest, so a repeated request reads neither the network nor the archive.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::SystemTime;

use alibi_assets::cache::{CacheEntryKind, CacheKey};
use alibi_assets::debian::bootstrap_root_filesystem;
use alibi_assets::{
    Cache, EnvironmentVariables, Image, ProgressCallback, ProgressStep, Provenance,
};
use alibi_schemas::error::{IoContext, format_error_chain};
use oci_client::Reference;
use serde::Serialize;
use tracing::{debug, info, warn};

use crate::archive::{ImageArchive, read_tar_file};
use crate::directory::HostListing;
use crate::error::{Error, ImageBuildError, Result};
use crate::manifest::{BlobStore, ImageManifest};
use crate::registry::RegistryClient;
use crate::save::build_layer_path;
use crate::source::ImageSource;
use crate::tree::FileTree;

/// Part of each drive's cache key. Increment it when the same source would give a different drive.
const FORMAT_VERSION: u32 = 1;
const WRITE_STEP: ProgressStep<'static> = ProgressStep::CacheFill("writing the image's drive");

type BuildResult<T> = Result<T, ImageBuildError>;

/// Returns the image for `source`, and builds it on a cache miss.
pub fn get_image(
    source: &ImageSource,
    cache: &Cache,
    progress: ProgressCallback<'_>,
) -> Result<Image> {
    ImageBuilder { source, cache, progress, is_refresh: false }.build_image()
}

/// Like [`get_image`], but resolves a registry tag or installs the packages again. If that fails,
/// [`get_image`] still returns the previous image.
pub fn refresh_image(
    source: &ImageSource,
    cache: &Cache,
    progress: ProgressCallback<'_>,
) -> Result<Image> {
    ImageBuilder { source, cache, progress, is_refresh: true }.build_image()
}

/// Returns the image that results from running the setup identified by `setup_key` on `base`. Its
/// variables are `environment`.
///
/// On a cache miss, `run_setup` must write the complete root filesystem as a tar file to the path
/// that it receives. Concurrent callers with the same inputs block until it finishes.
pub fn get_or_build_setup_image<E: From<Error>>(
    base: &Image,
    setup_key: &str,
    environment: &EnvironmentVariables,
    cache: &Cache,
    progress: ProgressCallback<'_>,
    run_setup: impl FnOnce(&Path) -> Result<(), E>,
) -> Result<Image, E> {
    let cache_key = make_image_key(&("set-up", base.hash(), environment, setup_key))
        .with_version(&FORMAT_VERSION);
    let source = format!("{}, set up", base.provenance().source.trim_end_matches(", set up"));
    let provenance = Provenance { source: source.clone(), digest: None };
    let result = Image::get_or_create(cache, &cache_key, provenance, |work_directory| {
        info!(base = base.provenance().source, "building setup image");
        let layer_path = build_layer_path(work_directory);
        run_setup(&layer_path).map_err(SetupError::Callback)?;
        progress(WRITE_STEP);
        let entries = read_tar_file(&layer_path, work_directory)
            .and_then(|(tree, _)| tree.into_drive_entries())
            .map_err(SetupError::Build)?;
        Ok((entries, environment.clone()))
    });
    result.map_err(|error| match error {
        SetupError::Callback(error) => error,
        SetupError::Build(error) => error.into_error(source).into(),
    })
}

/// Carries the caller's error type through the cache.
enum SetupError<E> {
    Callback(E),
    Build(ImageBuildError),
}

impl<E> From<io::Error> for SetupError<E> {
    fn from(error: io::Error) -> Self {
        Self::Build(error.into())
    }
}

struct ImageBuilder<'a> {
    source: &'a ImageSource,
    cache: &'a Cache,
    progress: ProgressCallback<'a>,
    /// Whether to ignore an existing pointer.
    is_refresh: bool,
}

impl ImageBuilder<'_> {
    #[tracing::instrument(name = "image", skip_all, fields(source = %self.source))]
    fn build_image(self) -> Result<Image> {
        let result = match self.source {
            ImageSource::Base => Image::get_base(self.cache, self.progress).map_err(Into::into),
            ImageSource::Directory(path) => self.build_from_directory(path),
            ImageSource::Archive(path) => self.build_from_archive(path),
            ImageSource::Registry(reference) => self.build_from_registry(reference),
            ImageSource::Debian(packages) => self.build_from_packages(packages),
        };
        match &result {
            Ok(image) => info!(path = ?image.path(), hash = image.hash(), "selected image"),
            Err(error) => warn!(error = format_error_chain(error), "cannot build image"),
        }
        result.map_err(|error| error.into_error(self.source.to_string()))
    }

    fn build_from_directory(&self, path: &Path) -> BuildResult<Image> {
        let listing = HostListing::scan(path, self.cache.root())?;
        if !listing.root_metadata().is_dir() {
            return Ok(Err(ErrorKind::NotADirectory).with_path("list", path)?);
        }
        let cache_key = make_image_key(&("folder", listing.root.as_os_str()))
            .with_version(&(listing.compute_fingerprint(), FORMAT_VERSION));
        let source = ImageSource::Directory(listing.root.clone()).to_string();
        self.get_or_write_drive(&cache_key, Provenance { source, digest: None }, || {
            listing.wait_for_timestamp_tick();
            Ok((listing.build_tree()?, EnvironmentVariables::new()))
        })
    }

    fn build_from_archive(&self, path: &Path) -> BuildResult<Image> {
        let listing = HostListing::scan(path, self.cache.root())?;
        let pointer_key = make_image_key(&("archive", listing.root.as_os_str()))
            .with_version(&listing.compute_fingerprint());
        self.resolve_pointer(&pointer_key, |work_directory| {
            (self.progress)(ProgressStep::CacheFill("reading the image's archive"));
            listing.wait_for_timestamp_tick();
            let mut archive = ImageArchive::open(&listing, work_directory)?;
            let manifest = archive.find_manifest()?;
            let source = ImageSource::Archive(listing.root.clone());
            self.build_from_manifest(&manifest, &mut archive, &source, work_directory)
        })
    }

    fn build_from_registry(&self, reference: &Reference) -> BuildResult<Image> {
        self.resolve_pointer(&self.make_pointer_key(), |work_directory| {
            (self.progress)(ProgressStep::CacheFill(&format!("pulling {reference}")));
            let mut registry = RegistryClient::new(reference, self.cache)?;
            let (manifest, pinned_reference) = registry.resolve_reference()?;
            info!(%pinned_reference, "resolved image reference");
            let source = ImageSource::Registry(pinned_reference);
            self.build_from_manifest(&manifest, &mut registry, &source, work_directory)
        })
    }

    fn build_from_packages(&self, packages: &[String]) -> BuildResult<Image> {
        self.resolve_pointer(&self.make_pointer_key(), |work_directory| {
            let tar_path = bootstrap_root_filesystem(packages, work_directory, self.progress)?;
            let (tree, digest) = read_tar_file(&tar_path, work_directory)?;
            let provenance = Provenance { source: self.source.to_string(), digest: Some(digest) };
            self.get_or_write_drive(&make_drive_key(&provenance), provenance, || {
                Ok((tree, EnvironmentVariables::new()))
            })
        })
    }

    fn build_from_manifest(
        &self,
        manifest: &ImageManifest,
        store: &mut dyn BlobStore,
        source: &ImageSource,
        work_directory: &Path,
    ) -> BuildResult<Image> {
        let digest = Some(manifest.config_digest.clone());
        let provenance = Provenance { source: source.to_string(), digest };
        self.get_or_write_drive(&make_drive_key(&provenance), provenance, || {
            manifest.merge_layers(store, work_directory, self.progress)
        })
    }

    fn get_or_write_drive(
        &self,
        key: &CacheKey,
        provenance: Provenance,
        build_tree: impl FnOnce() -> BuildResult<(FileTree, EnvironmentVariables)>,
    ) -> BuildResult<Image> {
        Image::get_or_create(self.cache, key, provenance, |_| {
            let (tree, environment) = build_tree()?;
            let entries = tree.into_drive_entries()?;
            (self.progress)(WRITE_STEP);
            Ok((entries, environment))
        })
    }

    fn make_pointer_key(&self) -> CacheKey {
        make_image_key(&("pointer", self.source.to_string()))
    }

    /// Like `get_or_create_pointer`, except that a refresh always calls `build`.
    fn resolve_pointer(
        &self,
        pointer_key: &CacheKey,
        build: impl Fn(&Path) -> BuildResult<Image>,
    ) -> BuildResult<Image> {
        if !self.is_refresh {
            return self.get_or_create_pointer(pointer_key, build);
        }
        // A temporary key keeps the existing pointer valid if the build fails.
        let temporary_key = make_image_key(&("trial", std::process::id(), SystemTime::now()));
        let image = self.get_or_create_pointer(&temporary_key, build)?;
        for key in [&temporary_key, pointer_key] {
            if let Some(pointer) = self.cache.get::<Provenance>(key) {
                pointer.discard();
            }
        }
        self.cache.get_or_create(pointer_key, |_| io::Result::Ok(image.provenance().clone()))?;
        Ok(image)
    }

    /// Returns the image that the pointer refers to. If the pointer or the drive is missing, calls
    /// `build` with a temporary directory, while concurrent callers block.
    fn get_or_create_pointer(
        &self,
        pointer_key: &CacheKey,
        build: impl Fn(&Path) -> BuildResult<Image>,
    ) -> BuildResult<Image> {
        loop {
            let mut built_image = None;
            let pointer = self.cache.get_or_create(pointer_key, |directory| -> BuildResult<_> {
                let work_directory = tempfile::tempdir_in(directory)
                    .with_path("create a directory in", directory)?;
                let image = build(work_directory.path())?;
                Ok(built_image.insert(image).provenance().clone())
            })?;
            let provenance = pointer.metadata.clone();
            let drive_key = make_drive_key(&provenance);
            if let Some(image) =
                built_image.or_else(|| Image::get_cached(self.cache, &drive_key, provenance))
            {
                return Ok(image);
            }
            debug!("the image's drive was evicted; rebuilding it");
            pointer.discard();
        }
    }
}

/// The strings in `inputs` are hashed into the entry's name, so changing one invalidates the cache.
fn make_image_key(inputs: &impl Serialize) -> CacheKey {
    CacheKey::new(CacheEntryKind::Image, inputs)
}

fn make_drive_key(provenance: &Provenance) -> CacheKey {
    make_image_key(&("digest", &provenance.digest)).with_version(&FORMAT_VERSION)
}
