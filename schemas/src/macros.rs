//! Macros for the enums whose variant names appear in formats.

/// Declares a fieldless enum from `NUMBER Variant = "name"` lines.
///
/// `NUMBER` is the stored CBOR index. serde and strum get the same `"name"`, so JSON, displayed
/// text and command-line values cannot diverge.
macro_rules! named_enum {
    (
        $(#[$enum_attribute:meta])*
        $enum_name:ident {
            $($(#[$variant_attribute:meta])* $number:literal $variant:ident = $name:literal,)*
        }
    ) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[derive(strum::Display, strum::EnumString, strum::IntoStaticStr)]
        #[derive(strum::VariantArray, strum::VariantNames)]
        $(#[$enum_attribute])*
        #[derive(minicbor::Encode, minicbor::Decode)]
        #[cbor(index_only)]
        pub enum $enum_name {
            $(
                $(#[$variant_attribute])*
                #[serde(rename = $name)]
                #[strum(serialize = $name)]
                #[n($number)]
                $variant,
            )*
        }

        $crate::macros::impl_name_accessors!($enum_name);
    };
}
pub(crate) use named_enum;

/// Exposes an enum's strum traits as inherent items, so that callers need no dependency on strum.
macro_rules! impl_name_accessors {
    ($enum_name:ident) => {
        impl $enum_name {
            /// All variants, in declaration order.
            pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;
            /// The names of all variants, in declaration order.
            pub const NAMES: &[&str] = <Self as strum::VariantNames>::VARIANTS;

            /// The variant's name in JSON and on the command line.
            pub fn name(self) -> &'static str {
                self.into()
            }

            /// Returns the variant whose [`name`](Self::name) equals `name`.
            pub fn from_name(name: &str) -> Option<Self> {
                name.parse().ok()
            }
        }
    };
}
pub(crate) use impl_name_accessors;
