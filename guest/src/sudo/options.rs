//! Parses the command line of sudo(8). The options for passwords are accepted and have no effect.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result, bail};

const LONG_OPTIONS: [(&str, char); 19] = [
    ("askpass", 'A'),
    ("background", 'b'),
    ("bell", 'B'),
    ("chdir", 'D'),
    ("group", 'g'),
    ("help", 'h'),
    ("list", 'l'),
    ("login", 'i'),
    ("no-update", 'N'),
    ("non-interactive", 'n'),
    ("preserve-groups", 'P'),
    ("prompt", 'p'),
    ("remove-timestamp", 'K'),
    ("reset-timestamp", 'k'),
    ("set-home", 'H'),
    ("shell", 's'),
    ("stdin", 'S'),
    ("user", 'u'),
    ("validate", 'v'),
];
const OPTIONS_WITH_VALUE: [char; 4] = ['D', 'g', 'p', 'u'];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum SudoMode {
    #[default]
    Command,
    Shell,
    LoginShell,
    List,
    Help,
    Version,
}

#[derive(Debug, Default, PartialEq)]
pub struct SudoOptions {
    pub mode: SudoMode,
    pub user: Option<String>,
    pub group: Option<String>,
    pub directory: Option<String>,
    pub preserves_environment: bool,
    pub preserved_names: Vec<String>,
    pub preserves_groups: bool,
    pub sets_home: bool,
    pub is_background: bool,
    /// Whether an option that manages cached credentials makes the command optional.
    pub allows_empty_command: bool,
    /// The `NAME=VALUE` arguments before the command.
    pub variables: Vec<(OsString, OsString)>,
    pub command: Vec<OsString>,
}

/// Splits `NAME=VALUE`.
pub fn split_assignment(argument: &OsStr) -> Option<(OsString, OsString)> {
    let bytes = argument.as_bytes();
    let index = bytes.iter().position(|byte| *byte == b'=').filter(|index| *index > 0)?;
    let name = Some(&bytes[..index]).filter(|name| !name.contains(&b'/'))?;
    Some((OsStr::from_bytes(name).into(), OsStr::from_bytes(&bytes[index + 1..]).into()))
}

impl SudoOptions {
    pub fn parse(arguments: Vec<OsString>) -> Result<Self> {
        let mut options = Self::default();
        let mut arguments = VecDeque::from(arguments);
        while let Some(argument) = arguments.pop_front() {
            let text = argument.to_string_lossy();
            if text == "--" {
                break;
            } else if let Some(option) = text.strip_prefix("--") {
                options.parse_long_option(option, &mut arguments)?;
            } else if let Some(letters) = text.strip_prefix('-') {
                options.parse_short_options(letters, &mut arguments)?;
            } else if let Some(variable) = split_assignment(&argument) {
                options.variables.push(variable);
            } else {
                arguments.push_front(argument);
                break;
            }
        }
        Ok(Self { command: arguments.into(), ..options })
    }

    fn parse_long_option(&mut self, text: &str, arguments: &mut VecDeque<OsString>) -> Result<()> {
        let (name, value) =
            text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value)));
        match (name, value) {
            ("preserve-env", None) => self.preserves_environment = true,
            ("preserve-env", Some(names)) => {
                self.preserved_names.extend(names.split(',').map(String::from));
            }
            ("version", None) => self.mode = SudoMode::Version,
            _ => {
                let option = LONG_OPTIONS.iter().find(|(long_name, _)| *long_name == name);
                let (_, letter) = option.with_context(|| format!("unsupported option --{name}"))?;
                self.apply_option(*letter, value, arguments)?;
            }
        }
        Ok(())
    }

    fn parse_short_options(
        &mut self,
        text: &str,
        arguments: &mut VecDeque<OsString>,
    ) -> Result<()> {
        for (index, letter) in text.char_indices() {
            if OPTIONS_WITH_VALUE.contains(&letter) {
                let value = Some(&text[index + 1..]).filter(|value| !value.is_empty());
                return self.apply_option(letter, value, arguments);
            }
            self.apply_option(letter, None, arguments)?;
        }
        Ok(())
    }

    /// If the option needs a value and `attached_value` is `None`, it takes the next of `arguments`.
    fn apply_option(
        &mut self,
        letter: char,
        attached_value: Option<&str>,
        arguments: &mut VecDeque<OsString>,
    ) -> Result<()> {
        let mut take_value = || {
            let value = attached_value.map(String::from);
            let value = value.or_else(|| Some(arguments.pop_front()?.to_string_lossy().into()));
            value.with_context(|| format!("the option -{letter} requires an argument"))
        };
        match letter {
            'u' => self.user = Some(take_value()?),
            'g' => self.group = Some(take_value()?),
            'D' => self.directory = Some(take_value()?),
            'p' => drop(take_value()?),
            'E' => self.preserves_environment = true,
            'P' => self.preserves_groups = true,
            'H' => self.sets_home = true,
            'b' => self.is_background = true,
            's' => self.mode = SudoMode::Shell,
            'i' => self.mode = SudoMode::LoginShell,
            'l' => self.mode = SudoMode::List,
            'h' => self.mode = SudoMode::Help,
            'V' => self.mode = SudoMode::Version,
            'k' | 'K' | 'v' => self.allows_empty_command = true,
            'A' | 'B' | 'n' | 'N' | 'S' => {}
            _ => bail!("unsupported option -{letter}"),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_line(line: &str) -> Result<SudoOptions> {
        SudoOptions::parse(line.split(' ').map(OsString::from).collect())
    }

    #[test]
    fn equivalent_spellings_give_the_same_options() {
        let expected = SudoOptions {
            user: Some("db".into()),
            preserves_environment: true,
            variables: vec![("A".into(), "b=c".into())],
            command: ["ls", "-u", "X=y"].map(OsString::from).into(),
            ..SudoOptions::default()
        };
        for line in [
            "-nEu db A=b=c ls -u X=y",
            "-udb A=b=c -E -p prompt -- ls -u X=y",
            "--user=db --preserve-env --non-interactive A=b=c ls -u X=y",
            "--user db -E A=b=c ls -u X=y",
        ] {
            assert_eq!(parse_line(line).unwrap(), expected, "{line}");
        }
    }

    #[test]
    fn invalid_option_is_named() {
        for (line, expected) in [("-u", "-u requires"), ("-R / ls", "-R"), ("--edit a", "--edit")] {
            assert!(parse_line(line).unwrap_err().to_string().contains(expected), "{line}");
        }
    }
}
