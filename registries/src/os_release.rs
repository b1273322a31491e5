//! Identifies a distribution from its `os-release` file.

/// Returns `debian` or `ubuntu`, and the codename. A derivative has those of its base.
pub(crate) fn parse_release(text: &str) -> Option<(&'static str, &str)> {
    let find_value = |key: &str| {
        let value = text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('='))?;
        Some(value.trim().trim_matches('"')).filter(|value| {
            !value.is_empty() && value.bytes().all(|byte| byte.is_ascii_lowercase())
        })
    };
    let debian_codename =
        find_value("VERSION_CODENAME").filter(|_| find_value("ID") == Some("debian"));
    match find_value("UBUNTU_CODENAME") {
        Some(codename) => Some(("ubuntu", codename)),
        None => Some(("debian", find_value("DEBIAN_CODENAME").or(debian_codename)?)),
    }
}
