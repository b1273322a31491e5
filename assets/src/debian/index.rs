//! Reads a `Packages` index. The format is that of deb822(5).

use memchr::memmem;

/// The signed size and hash of a file on a mirror.
pub struct Checksum<'a> {
    pub size: u64,
    /// The hash in lowercase hex.
    pub sha256: &'a str,
}

pub struct PackageIndex(String);

pub struct Package<'a> {
    pub version: &'a str,
    /// Relative to the mirror's root.
    pub path: &'a str,
    pub checksum: Checksum<'a>,
    depends: &'a str,
}

impl PackageIndex {
    pub fn new(text: String) -> Self {
        Self(text)
    }

    /// Searches for the package's stanzas, since parsing all 70,000 would take much longer.
    pub fn list_versions(&self, name: &str) -> Vec<Package<'_>> {
        let first_line = format!("Package: {name}\n");
        memmem::find_iter(self.0.as_bytes(), &first_line)
            .filter(|offset| *offset == 0 || self.0[..*offset].ends_with('\n'))
            .filter_map(|offset| Package::parse(self.0[offset..].split("\n\n").next()?))
            .collect()
    }
}

impl<'a> Package<'a> {
    fn parse(stanza: &'a str) -> Option<Self> {
        Some(Self {
            version: find_field(stanza, "Version")?,
            path: find_field(stanza, "Filename")?,
            checksum: Checksum {
                size: find_field(stanza, "Size")?.parse().ok()?,
                sha256: find_field(stanza, "SHA256")?,
            },
            depends: find_field(stanza, "Depends").unwrap_or_default(),
        })
    }

    /// Yields package names without version constraints, and only the first of any alternatives.
    pub fn list_dependencies(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.depends.split(',').filter_map(|dependency| dependency.split_whitespace().next())
    }
}

/// Returns the value of a single-line field.
pub fn find_field<'a>(stanza: &'a str, name: &str) -> Option<&'a str> {
    stanza.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim()))
}
