//! Gives the sandbox the host's time zone, also if its image has no time zone database.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::{env, fs};

use alibi_schemas::wire::GuestFile;

use super::adapter::ImageAdapter;

const ZONE_DIRECTORY: &str = "/usr/share/zoneinfo";
const LOCAL_ZONE_PATH: &str = "/etc/localtime";
/// Far above the size of any zone file.
const MAX_ZONE_BYTES: u64 = 256 << 10;
const UTC_NAMES: [&str; 3] = ["", "UTC", "Etc/UTC"];

/// The host's settings and time zone database.
pub struct HostZones {
    /// The value of `TZ`.
    variable: Option<String>,
    local_zone_path: PathBuf,
    zone_directory: PathBuf,
}

#[derive(Debug, PartialEq)]
enum TimeZone {
    Utc,
    /// The content of a TZif file, and its name in the database if that is known.
    File {
        name: Option<String>,
        content: Vec<u8>,
    },
    /// A POSIX rule, such as `JST-9`.
    Rule(String),
}

/// Returns `None` for any other file, so that a variable cannot copy it into the sandbox.
fn read_zone_file(path: &Path) -> Option<Vec<u8>> {
    let mut content = Vec::new();
    let file = path.is_file().then(|| fs::File::open(path))?.ok()?;
    file.take(MAX_ZONE_BYTES).read_to_end(&mut content).ok()?;
    content.starts_with(b"TZif").then_some(content)
}

fn is_zone_name(name: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"+-_".contains(&byte);
    name.split('/').all(|component| !component.is_empty() && component.bytes().all(is_allowed))
}

impl HostZones {
    pub fn from_environment() -> Self {
        Self {
            variable: env::var("TZ").ok(),
            local_zone_path: LOCAL_ZONE_PATH.into(),
            zone_directory: env::var_os("TZDIR").unwrap_or(ZONE_DIRECTORY.into()).into(),
        }
    }

    fn read_named_zone(&self, name: &str) -> Option<Vec<u8>> {
        is_zone_name(name).then(|| read_zone_file(&self.zone_directory.join(name)))?
    }

    /// Follows the precedence of tzset(3).
    fn find_local_zone(&self) -> TimeZone {
        let path = match self.variable.as_deref().map(|value| value.trim_start_matches(':')) {
            None => &self.local_zone_path,
            Some(path) if path.starts_with('/') => Path::new(path),
            Some(name) if UTC_NAMES.contains(&name) => return TimeZone::Utc,
            Some(name) => {
                return match self.read_named_zone(name) {
                    Some(content) => TimeZone::File { name: Some(name.into()), content },
                    None => TimeZone::Rule(name.into()),
                };
            }
        };
        let Some(content) = read_zone_file(path) else { return TimeZone::Utc };
        let target = fs::read_link(path).unwrap_or(path.into());
        let name = target.to_str().and_then(|target| Some(target.rsplit_once("zoneinfo/")?.1));
        match name.filter(|name| is_zone_name(name)) {
            Some(name) if UTC_NAMES.contains(&name) => TimeZone::Utc,
            name => TimeZone::File { name: name.map(String::from), content },
        }
    }
}

fn add_zone_file(
    adapter: &mut ImageAdapter<'_>,
    name: &str,
    content: Vec<u8>,
) -> io::Result<String> {
    let path = format!("{ZONE_DIRECTORY}/{name}");
    if adapter.read_file(&path, MAX_ZONE_BYTES)?.is_none() {
        adapter.add_file(GuestFile::new(&path, content))?;
    }
    Ok(path)
}

/// `TZ` in the manifest or the image takes precedence over the host's zone.
pub fn add_time_zone(adapter: &mut ImageAdapter<'_>, host: &HostZones) -> io::Result<()> {
    if let Some(value) = adapter.variables.get("TZ").cloned() {
        let name = value.trim_start_matches(':');
        if let Some(content) = host.read_named_zone(name) {
            add_zone_file(adapter, name, content)?;
        }
        return Ok(());
    }
    match host.find_local_zone() {
        TimeZone::Utc => {
            // Without the file, the zone is UTC. An image's zone file ends with its POSIX rule.
            let image_zone = adapter.read_file(LOCAL_ZONE_PATH, MAX_ZONE_BYTES)?;
            if image_zone.is_some_and(|content| !content.ends_with(b"\nUTC0\n")) {
                adapter.variables.insert("TZ".into(), "UTC".into());
            }
        }
        TimeZone::Rule(rule) => drop(adapter.variables.insert("TZ".into(), rule)),
        TimeZone::File { name: None, content } => {
            adapter.add_file(GuestFile::new(LOCAL_ZONE_PATH, content))?;
        }
        // ICU takes the zone's name from the link's target, and older JVMs from `/etc/timezone`.
        TimeZone::File { name: Some(name), content } => {
            let zone_path = add_zone_file(adapter, &name, content)?;
            adapter.add_file(GuestFile::new_symlink(LOCAL_ZONE_PATH, zone_path))?;
            adapter.add_file(GuestFile::new("/etc/timezone", format!("{name}\n")))?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn local_zone_comes_from_the_variable_or_the_link() {
        let directory = tempfile::tempdir().unwrap();
        let zone_directory = directory.path().join("zoneinfo");
        fs::create_dir_all(zone_directory.join("Asia")).unwrap();
        fs::write(zone_directory.join("Asia/Tokyo"), "TZif2").unwrap();
        fs::write(zone_directory.join("password"), "secret").unwrap();
        let local_zone_path = directory.path().join("localtime");
        std::os::unix::fs::symlink("zoneinfo/Asia/Tokyo", &local_zone_path).unwrap();
        let tokyo = || TimeZone::File { name: Some("Asia/Tokyo".into()), content: "TZif2".into() };
        let password_path = zone_directory.join("password");
        for (variable, expected) in [
            (None, tokyo()),
            (Some(":Asia/Tokyo"), tokyo()),
            (local_zone_path.to_str(), tokyo()),
            (Some(""), TimeZone::Utc),
            (Some("JST-9"), TimeZone::Rule("JST-9".into())),
            (Some("../localtime"), TimeZone::Rule("../localtime".into())),
            (password_path.to_str(), TimeZone::Utc),
            (Some("/dev/zero"), TimeZone::Utc),
        ] {
            let host = HostZones {
                variable: variable.map(String::from),
                local_zone_path: local_zone_path.clone(),
                zone_directory: zone_directory.clone(),
            };
            assert_eq!(host.find_local_zone(), expected, "{variable:?}");
        }
    }
}
