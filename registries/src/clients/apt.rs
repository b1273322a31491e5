//! Writes apt's sources for the image's release.

use super::settings::{ClientSettings, MirrorAccess, SandboxDescription};
use crate::os_release::parse_release;

pub(super) fn configure_client(
    mirrors: &[MirrorAccess],
    sandbox: &SandboxDescription,
    settings: &mut ClientSettings,
) {
    let Some((distribution, codename)) = parse_release(sandbox.os_release) else { return };
    let (public_url, public_security_url, components) = match distribution {
        "ubuntu" => (
            "http://archive.ubuntu.com/ubuntu",
            "http://security.ubuntu.com/ubuntu",
            "main universe",
        ),
        _ => ("http://deb.debian.org/debian", "http://deb.debian.org/debian-security", "main"),
    };
    let find_url = |name: Option<&str>| {
        mirrors.iter().find(|mirror| mirror.name == name).map(|mirror| &*mirror.url)
    };
    let main_url = find_url(Some(distribution)).or(find_url(None));
    let security_url = find_url(Some(&format!("{distribution}-security")))
        .or(main_url.is_none().then_some(public_security_url));
    let mut archives = vec![(main_url.unwrap_or(public_url), "")];
    // A private mirror need not have the updates suite, and a missing suite fails `apt update`.
    archives.extend(main_url.is_none().then_some((public_url, "-updates")));
    archives.extend(security_url.map(|url| (url, "-security")));
    let lines =
        archives.iter().map(|(url, suffix)| format!("deb {url} {codename}{suffix} {components}\n"));
    settings.add_file("/etc/apt/sources.list", lines.collect());
    settings.add_file(
        &format!("/etc/apt/sources.list.d/{distribution}.sources"),
        "# Replaced by /etc/apt/sources.list.\n".into(),
    );
    let logins = mirrors.iter().filter_map(|mirror| mirror.format_netrc_entry(&mirror.url));
    settings.add_file("/etc/apt/auth.conf.d/alibi.conf", logins.collect());
}
