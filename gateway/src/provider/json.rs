//! Visits the objects in untrusted JSON without building a tree, which can take 100 times the size
//! of its input.

use std::collections::HashSet;
use std::fmt;

use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use crate::limits::{MAX_JSON_DEPTH, MAX_JSON_ITEM_COUNT};

/// Why a body cannot be inspected.
pub type InspectionError = &'static str;

const MALFORMED: InspectionError = "the body is not a JSON object, or has too many items";
const DUPLICATE_KEY: InspectionError = "an object in the body has a duplicate key";

/// Keys whose values are schemas, arguments or earlier results. A provider does not act on those,
/// and they can contain any key.
const DATA_KEYS: [&str; 26] = [
    "action",
    "allowedtools",
    "annotations",
    "args",
    "arguments",
    "citations",
    "clientmetadata",
    "functiondeclarations",
    "headers",
    "inputexamples",
    "inputschema",
    "json",
    "jsonschema",
    "labels",
    "logitbias",
    "metadata",
    "outputs",
    "outputschema",
    "parameters",
    "responseformat",
    "responsejsonschema",
    "responseschema",
    "results",
    "schema",
    "toolchoice",
    "urlsources",
];
/// Pairs of a parent's key and a key that is data only under that parent.
const NESTED_DATA_KEYS: [(&str, &str); 6] = [
    ("content", "input"),
    ("contentblock", "input"),
    ("tooluse", "input"),
    ("functionresponse", "response"),
    ("functionresponses", "response"),
    ("toolresponse", "response"),
];

/// One JSON object whose values are unparsed.
///
/// Its keys are in lower case and have no underscores, because Google's APIs accept both
/// `urlContext` and `url_context`, and some JSON parsers ignore case. A `null` member is absent.
pub struct JsonObject<'a> {
    members: Vec<Member<'a>>,
}

struct Member<'a> {
    exact_key: String,
    key: String,
    value: &'a RawValue,
}

impl<'a> JsonObject<'a> {
    pub fn from_bytes(json: &'a [u8]) -> Result<Self, InspectionError> {
        let mut deserializer = serde_json::Deserializer::from_slice(json);
        let members = deserializer.deserialize_map(MemberVisitor).map_err(|_| MALFORMED)?;
        deserializer.end().map_err(|_| MALFORMED)?;
        let mut seen_keys = HashSet::new();
        if !members.iter().all(|(key, _)| seen_keys.insert(key)) {
            return Err(DUPLICATE_KEY);
        }
        let members = members.into_iter().filter(|(_, value)| value.get() != "null");
        let members = members.map(|(exact_key, value)| Member {
            key: normalize_key(&exact_key),
            exact_key,
            value,
        });
        Ok(Self { members: members.collect() })
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.members.iter().map(|member| member.key.as_str())
    }

    /// Returns an error if the object has several spellings of `key`.
    pub fn get_value(&self, key: &str) -> Result<Option<&'a RawValue>, InspectionError> {
        let mut matches = self.members.iter().filter(|member| member.key == key);
        match (matches.next(), matches.next()) {
            (_, Some(_)) => Err(DUPLICATE_KEY),
            (member, None) => Ok(member.map(|member| member.value)),
        }
    }

    /// Like [`Self::get_value`], but only for the spelling `exact_key`. A member that restricts a
    /// tool must be read this way, because the provider may ignore another spelling.
    pub fn get_exact_value(
        &self,
        exact_key: &str,
    ) -> Result<Option<&'a RawValue>, InspectionError> {
        let is_present = self.members.iter().any(|member| member.exact_key == exact_key);
        Ok(self.get_value(&normalize_key(exact_key))?.filter(|_| is_present))
    }

    /// Returns `None` if `key` is absent or its value is not a string.
    pub fn get_text(&self, key: &str) -> Result<Option<String>, InspectionError> {
        self.get_value(key)?.map_or(Ok(None), parse_text)
    }

    /// Returns `None` if `key` is absent or its value is not an object.
    pub fn get_object(&self, key: &str) -> Result<Option<Self>, InspectionError> {
        let value = self.get_value(key)?.filter(|value| value.get().starts_with('{'));
        value.map(|value| Self::from_bytes(value.get().as_bytes())).transpose()
    }

    /// Returns the value of `key` if it is a string, or its strings if it is an array.
    pub fn list_texts(&self, key: &str) -> Result<Vec<String>, InspectionError> {
        let items = match self.get_value(key)? {
            Some(value) if value.get().starts_with('[') => parse_array(value.get().as_bytes())?,
            value => Vec::from_iter(value),
        };
        items.into_iter().filter_map(|item| parse_text(item).transpose()).collect()
    }

    /// Calls `visit` with this object and each descendant that is not data. Its first argument is
    /// the key of the object or of its array, which is empty for this object.
    pub fn visit_objects(&self, visit: &mut ObjectVisitor) -> Result<(), InspectionError> {
        self.visit_with_key("", 0, visit)
    }

    fn visit_with_key(
        &self,
        parent_key: &str,
        depth: usize,
        visit: &mut ObjectVisitor,
    ) -> Result<(), InspectionError> {
        visit(parent_key, self)?;
        for Member { key, value, .. } in &self.members {
            let key = key.as_str();
            if !DATA_KEYS.contains(&key) && !NESTED_DATA_KEYS.contains(&(parent_key, key)) {
                visit_value(key, value.get().as_bytes(), depth + 1, visit)?;
            }
        }
        Ok(())
    }
}

pub type ObjectVisitor<'v> = dyn FnMut(&str, &JsonObject) -> Result<(), InspectionError> + 'v;

/// Like [`JsonObject::visit_objects`], for a document that can also be an array.
pub fn visit_document(json: &[u8], visit: &mut ObjectVisitor) -> Result<(), InspectionError> {
    visit_value("", json.trim_ascii(), 0, visit)
}

/// Each level scans its descendants again, so the depth limit keeps the time linear.
fn visit_value(
    key: &str,
    json: &[u8],
    depth: usize,
    visit: &mut ObjectVisitor,
) -> Result<(), InspectionError> {
    match json.first() {
        Some(b'{' | b'[') if depth > MAX_JSON_DEPTH => Err("the body is nested too deeply"),
        Some(b'{') => JsonObject::from_bytes(json)?.visit_with_key(key, depth, visit),
        Some(b'[') => parse_array(json)?
            .into_iter()
            .try_for_each(|item| visit_value(key, item.get().as_bytes(), depth + 1, visit)),
        _ => Ok(()),
    }
}

fn normalize_key(key: &str) -> String {
    // Go's case folding also equates U+017F with `s`, which only `to_uppercase` does.
    key.replace('_', "").to_uppercase().to_lowercase()
}

fn parse_text(value: &RawValue) -> Result<Option<String>, InspectionError> {
    let text = value.get().starts_with('"').then(|| serde_json::from_str(value.get()));
    text.transpose().map_err(|_| "a name or a URL in the body is not valid Unicode")
}

fn parse_array(json: &[u8]) -> Result<Vec<&RawValue>, InspectionError> {
    serde_json::Deserializer::from_slice(json).deserialize_seq(ItemVisitor).map_err(|_| MALFORMED)
}

struct MemberVisitor;

impl<'de> Visitor<'de> for MemberVisitor {
    type Value = Vec<(String, &'de RawValue)>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        collect_items(|| map.next_entry())
    }
}

struct ItemVisitor;

impl<'de> Visitor<'de> for ItemVisitor {
    type Value = Vec<&'de RawValue>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut sequence: A) -> Result<Self::Value, A::Error> {
        collect_items(|| sequence.next_element())
    }
}

fn collect_items<T, E: de::Error>(
    mut next_item: impl FnMut() -> Result<Option<T>, E>,
) -> Result<Vec<T>, E> {
    let mut items = Vec::new();
    while let Some(item) = next_item()? {
        if items.len() == MAX_JSON_ITEM_COUNT {
            return Err(E::custom("too many items"));
        }
        items.push(item);
    }
    Ok(items)
}
