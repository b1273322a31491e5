//! The source of an image, and its text form.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use alibi_assets::Image;
use oci_client::Reference;

use crate::error::{Error, Result};

/// `Display` and `FromStr` round-trip. A relative path starts at the current directory.
#[derive(Clone, Debug, PartialEq)]
pub enum ImageSource {
    /// The built-in busybox image.
    Base,
    Registry(Reference),
    /// The output of `docker save`, or an OCI archive or layout directory.
    Archive(PathBuf),
    /// A root filesystem.
    Directory(PathBuf),
    /// Package names, sorted and deduplicated.
    Debian(Vec<String>),
}

impl FromStr for ImageSource {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let make_error = |reason| Error::InvalidSource { text: text.into(), reason };
        match text.split_once(':') {
            None if text == Image::BASE_NAME => Ok(Self::Base),
            Some(("archive" | "dir", "")) => Err(make_error("a path must follow the colon")),
            Some(("archive", path)) => Ok(Self::Archive(path.into())),
            Some(("dir", path)) => Ok(Self::Directory(path.into())),
            Some(("debian", package_list)) if package_list.split(',').all(is_package_name) => {
                let mut packages: Vec<_> = package_list.split(',').map(String::from).collect();
                packages.sort();
                packages.dedup();
                Ok(Self::Debian(packages))
            }
            Some(("debian", _)) => Err(make_error(
                "`debian:` takes packages, as in `debian:git,make`; Docker Hub's image is \
                 `library/debian:TAG`",
            )),
            _ if text.starts_with(['/', '.', '~']) => {
                Err(make_error("a path needs the prefix `archive:` or `dir:`"))
            }
            None if !text.contains('/') => {
                Err(make_error("a registry reference needs a tag, as in `:latest`"))
            }
            _ => text.parse().map(Self::Registry).map_err(|_| {
                make_error("a registry reference has the form [HOST/]NAME:TAG or [HOST/]NAME@sha256:DIGEST")
            }),
        }
    }
}

/// Applies Debian's rule for package names, and excludes tags of Docker Hub's `debian` image.
fn is_package_name(name: &str) -> bool {
    let is_lowercase_or_digit =
        |character: char| character.is_ascii_lowercase() || character.is_ascii_digit();
    let is_tag = name == "latest" || name.ends_with("-slim") || !name.contains(char::is_alphabetic);
    name.starts_with(is_lowercase_or_digit)
        && name.chars().all(|character| is_lowercase_or_digit(character) || "+-.".contains(character))
        // apt interprets a trailing hyphen as a request to remove the package.
        && !name.ends_with('-')
        && !is_tag
}

impl fmt::Display for ImageSource {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Base => formatter.write_str(Image::BASE_NAME),
            Self::Registry(reference) => reference.fmt(formatter),
            Self::Archive(path) => write!(formatter, "archive:{}", path.display()),
            Self::Directory(path) => write!(formatter, "dir:{}", path.display()),
            Self::Debian(packages) => write!(formatter, "debian:{}", packages.join(",")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_variant_round_trips_through_text() {
        let pinned_reference = format!("127.0.0.1:5000/x@sha256:{}", "a".repeat(64));
        for (text, expected) in [
            ("base", "base"),
            ("python:3.12-slim", "docker.io/library/python:3.12-slim"),
            ("library/debian:12", "docker.io/library/debian:12"),
            (&pinned_reference, &pinned_reference),
            ("archive:a:b.tar", "archive:a:b.tar"),
            ("dir:/a b", "dir:/a b"),
            ("debian:git,g++,git", "debian:g++,git"),
        ] {
            let source: ImageSource = text.parse().unwrap();
            assert_eq!(source.to_string(), expected);
            assert_eq!(expected.parse::<ImageSource>().unwrap(), source);
        }
    }

    #[test]
    fn ambiguous_or_malformed_source_is_rejected() {
        let packages = ["", "12", "bookworm-slim", "git,", "./a.deb", "--hook=x", "?essential"];
        let other_sources = ["", "python", "dir:", "./image.tar", "a b:1", "x@sha256:00"];
        for text in packages
            .map(|package_list| format!("debian:{package_list}"))
            .into_iter()
            .chain(other_sources.map(String::from))
        {
            assert!(
                matches!(text.parse::<ImageSource>(), Err(Error::InvalidSource { .. })),
                "{text}"
            );
        }
    }
}
