use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;
use std::{fs, io};

use super::{Cache, CacheEntry, CacheEntryKind, CacheKey};

struct CacheFixture {
    _directory: tempfile::TempDir,
    cache: Cache,
    creation_count: AtomicU32,
}

impl CacheFixture {
    /// Creates a cache whose size limit fits two entries.
    fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        Self {
            cache: Cache::new(directory.path().join("cache"), 250_000),
            _directory: directory,
            creation_count: AtomicU32::new(0),
        }
    }

    /// An entry's metadata is the number of creations that preceded it.
    fn get_or_create(&self, key: &CacheKey) -> CacheEntry<u32> {
        let create = |directory: &Path| {
            fs::write(directory.join("file"), [1; 100_000])?;
            std::thread::sleep(Duration::from_millis(20));
            io::Result::Ok(self.creation_count.fetch_add(1, Ordering::SeqCst))
        };
        self.cache.get_or_create(key, create).unwrap()
    }

    fn contains_key(&self, key: &CacheKey) -> bool {
        self.cache.get::<u32>(key).is_some()
    }
}

fn make_key(name: &str) -> CacheKey {
    CacheKey::new(CacheEntryKind::Template, &name)
}

#[test]
fn concurrent_requests_create_an_entry_once() {
    for _ in 0..20 {
        let fixture = CacheFixture::new();
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| fixture.get_or_create(&make_key("a")).metadata);
            }
        });
        assert_eq!(fixture.creation_count.into_inner(), 1);
    }
}

#[test]
fn modified_or_discarded_entry_is_recreated() {
    let fixture = CacheFixture::new();
    let path = fixture.get_or_create(&make_key("a")).directory.join("file");
    fs::write(path, [2; 100_000]).unwrap();
    fixture.get_or_create(&make_key("a")).discard();
    assert_eq!(fixture.get_or_create(&make_key("a")).metadata, 2);
}

#[test]
fn eviction_is_lru_and_skips_locked_entries() {
    let fixture = CacheFixture::new();
    let locked_entry = fixture.get_or_create(&make_key("locked"));
    for name in ["b", "c"] {
        fixture.get_or_create(&make_key(name));
    }
    let is_cached = ["locked", "b", "c"].map(|name| fixture.contains_key(&make_key(name)));
    assert_eq!(is_cached, [true, false, true]);

    let unrelated_directory = fixture.cache.root().join("template-notes");
    fs::create_dir(&unrelated_directory).unwrap();
    fixture.cache.clear().unwrap();
    assert!(locked_entry.directory.exists());
    assert!(unrelated_directory.exists());
    assert!(!fixture.contains_key(&make_key("c")));
}

#[test]
fn new_version_evicts_old_version() {
    let fixture = CacheFixture::new();
    let old_key = make_key("a").with_version(&1);
    let new_key = make_key("a").with_version(&2);
    fixture.get_or_create(&old_key);
    fixture.get_or_create(&new_key);
    assert!(!fixture.contains_key(&old_key));
    assert!(fixture.contains_key(&new_key));
}

#[test]
fn directory_names_and_receipt_fields_match_the_stored_format() {
    let fixture = CacheFixture::new();
    let work_directory = fixture.cache.create_work_directory().unwrap();
    assert!(work_directory.path.file_name().unwrap().to_str().unwrap().starts_with("cell-"));

    let entry = fixture.get_or_create(&make_key("a"));
    let json = fs::read_to_string(entry.directory.join("receipt.json")).unwrap();
    assert!(json.starts_with(r#"{"facts":0,"state":{"boot":""#), "{json}");
    assert!(json.contains(r#""files":[["file",100000,"#), "{json}");
}
