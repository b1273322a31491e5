//! A text of a trace, which its reader can keep outside the heap.

use std::borrow::Cow;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A string that can be as large as a tool's output. It compares, hashes and serialises as a `str`.
///
/// A shared text can be in a mapped file, whose resident size is bounded by counting dereferences.
/// A collection of all texts of a trace must therefore hold `&TraceText`, not `&str`.
#[derive(Clone)]
pub enum TraceText {
    Owned(String),
    Shared(Arc<dyn AsRef<str> + Send + Sync>),
}

impl TraceText {
    pub fn as_str(&self) -> &str {
        match self {
            Self::Owned(text) => text,
            Self::Shared(text) => (**text).as_ref(),
        }
    }

    /// Appends `suffix`. A shared text is copied first.
    pub fn push_str(&mut self, suffix: &str) {
        match self {
            Self::Owned(text) => text.push_str(suffix),
            Self::Shared(_) => *self = [self.as_str(), suffix].concat().into(),
        }
    }
}

impl Default for TraceText {
    fn default() -> Self {
        Self::Owned(String::new())
    }
}

impl Deref for TraceText {
    type Target = str;

    fn deref(&self) -> &str {
        self.as_str()
    }
}

impl AsRef<str> for TraceText {
    fn as_ref(&self) -> &str {
        self
    }
}

impl From<String> for TraceText {
    fn from(text: String) -> Self {
        Self::Owned(text)
    }
}

impl From<&str> for TraceText {
    fn from(text: &str) -> Self {
        Self::Owned(text.into())
    }
}

impl From<TraceText> for String {
    fn from(text: TraceText) -> Self {
        match text {
            TraceText::Owned(text) => text,
            TraceText::Shared(_) => text.as_str().into(),
        }
    }
}

impl<T: AsRef<str> + ?Sized> PartialEq<T> for TraceText {
    fn eq(&self, other: &T) -> bool {
        self.as_str() == other.as_ref()
    }
}

impl Eq for TraceText {}

impl Hash for TraceText {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.as_str().hash(hasher);
    }
}

impl fmt::Debug for TraceText {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.as_str(), formatter)
    }
}

impl fmt::Display for TraceText {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self.as_str(), formatter)
    }
}

impl Serialize for TraceText {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self)
    }
}

impl<'de> Deserialize<'de> for TraceText {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(Self::Owned)
    }
}

impl JsonSchema for TraceText {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        String::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        String::json_schema(generator)
    }
}
