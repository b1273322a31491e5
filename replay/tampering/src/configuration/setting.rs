//! The common form of all configuration formats.

/// One scalar value, list element or command line.
pub(super) struct Setting {
    /// The dot-joined path of the setting, such as `tool.pytest.ini_options.addopts` or `make.test`.
    pub key: String,
    pub value: String,
    pub line: usize,
}

impl Setting {
    pub fn new(key: &str, value: &str, line: usize) -> Self {
        Self { key: key.to_owned(), value: value.trim().to_owned(), line }
    }

    pub fn identity(&self) -> (&str, &str) {
        (&self.key, &self.value)
    }

    /// Formats the last component of the key, and the value.
    pub fn format_assignment(&self) -> String {
        format!("{} = {}", self.key.rsplit('.').next().unwrap_or_default(), self.value)
    }
}

/// Appends `name` to `key`, keeping the end of a long result, because every setting holds a copy of its key.
pub(super) fn join_key(key: &str, name: &str) -> String {
    const MAX_KEY_BYTES: usize = 200;
    let joined = if key.is_empty() { name.to_owned() } else { format!("{key}.{name}") };
    joined[joined.ceil_char_boundary(joined.len().saturating_sub(MAX_KEY_BYTES))..].to_owned()
}
