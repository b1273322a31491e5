//! Sizes and durations with units, such as `512MiB` and `30m`.

use std::fmt;
use std::str::FromStr;

use bytesize::ByteSize;

use super::{InvalidValue, impl_string_format};

/// A size in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HumanSize(pub u64);
impl_string_format!(HumanSize, "Size", "512MiB");

impl FromStr for HumanSize {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        // A one-letter prefix is ambiguous: `m` can mean 10^6, 2^20 or, in a duration, minutes.
        const UNITS: [&str; 9] = ["B", "KiB", "MiB", "GiB", "TiB", "KB", "MB", "GB", "TB"];
        let number = text.trim_end_matches(char::is_alphabetic);
        let unit = &text[number.len()..];
        let number = number.trim();
        let is_valid_unit = UNITS.iter().any(|valid_unit| valid_unit.eq_ignore_ascii_case(unit));
        match text.trim().parse() {
            Ok(ByteSize(0)) => Err(InvalidValue::new("the size is zero", "give a size above zero")),
            Ok(ByteSize(bytes)) if is_valid_unit => Ok(Self(bytes)),
            _ => {
                let initial = unit.chars().next().unwrap_or('M').to_ascii_uppercase();
                let suggestion = UNITS.iter().find(|valid_unit| valid_unit.starts_with(initial));
                let hint = match suggestion
                    .filter(|_| number.parse::<f64>().is_ok_and(|value| value > 0.0))
                {
                    Some(unit) => format!("did you mean \"{number}{unit}\"?"),
                    None => format!("write a number and one of {}", UNITS.join(", ")),
                };
                Err(InvalidValue::new(format!("{text:?} is not a size with a unit"), hint))
            }
        }
    }
}

impl fmt::Display for HumanSize {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&ByteSize(self.0).to_string().replace(".0 ", " "))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HumanDuration(pub std::time::Duration);
impl_string_format!(HumanDuration, "Duration", "30m");

impl FromStr for HumanDuration {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        const VALID_MILLISECONDS: std::ops::RangeInclusive<u128> = 1..=365 * 24 * 3600 * 1000;
        match humantime::parse_duration(text) {
            // humantime parses `M` as months, which would be a misspelling of minutes here.
            Ok(time) if !text.contains('M') => match VALID_MILLISECONDS.contains(&time.as_millis())
            {
                true => Ok(Self(time)),
                false => {
                    Err(InvalidValue::new(format!("{text:?} is out of range"), "give 1ms to 365d"))
                }
            },
            _ => Err(InvalidValue::new(
                format!("{text:?} is not a time with a unit"),
                "write a number and one of ms, s, m, h, d, as in \"30m\" or \"1h 30m\"",
            )),
        }
    }
}

impl fmt::Display for HumanDuration {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(formatter)
    }
}
