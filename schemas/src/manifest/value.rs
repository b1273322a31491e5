//! Parsing support for manifest values.

/// A manifest value that failed validation.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{problem}{}{hint}", Self::SEPARATOR)]
pub struct InvalidValue {
    pub problem: String,
    /// How to correct the value.
    pub hint: String,
}

impl InvalidValue {
    /// serde reduces a custom error to one string, which callers split at this separator.
    pub const SEPARATOR: &str = "\nhelp: ";

    pub fn new(problem: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { problem: problem.into(), hint: hint.into() }
    }
}

/// Implements `Deserialize` and `JsonSchema` for a type that is parsed from a string by `FromStr`.
macro_rules! impl_string_format {
    ($type_name:ident, $schema_name:literal, $example:literal) => {
        impl<'de> serde::Deserialize<'de> for $type_name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                struct StringVisitor;
                impl serde::de::Visitor<'_> for StringVisitor {
                    type Value = $type_name;

                    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
                        write!(formatter, "a string such as {:?}", $example)
                    }

                    fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<$type_name, E> {
                        text.parse().map_err(E::custom)
                    }
                }
                deserializer.deserialize_str(StringVisitor)
            }
        }

        impl schemars::JsonSchema for $type_name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                $schema_name.into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({ "type": "string", "examples": [$example] })
            }
        }
    };
}
pub(super) use impl_string_format;
