//! Derives the command that gives an agent a new instruction in its resumed conversation.

use std::slice;

use alibi_schemas::path::file_name;

/// The agents whose interactive mode takes its first prompt as the value of an option.
const PROMPT_OPTIONS: [(&str, &str); 4] =
    [("copilot", "-i"), ("gemini", "-i"), ("opencode", "--prompt"), ("qwen", "-i")];

/// Returns `command` with `instruction` instead of the argument that is one of `earlier_prompts`,
/// and with the `resume_arguments` of its program.
pub fn build_retry_command(
    command: &[String],
    resume_arguments: &[String],
    earlier_prompts: &[&str],
    instruction: &str,
) -> Vec<String> {
    let Some((program, arguments)) = command.split_first() else { return Vec::new() };
    let mut arguments = arguments.to_vec();
    let is_resumed = resume_arguments.first().is_some_and(|first| arguments.contains(first));
    let resume_arguments = if is_resumed { &[] } else { resume_arguments };
    // With a leading hyphen, the instruction would be parsed as an option.
    let instruction =
        format!("{}{instruction}", if instruction.starts_with('-') { " " } else { "" });

    let is_prompt = |argument: &String| {
        let option_value = argument.strip_prefix("--").and_then(|option| option.split_once('='));
        earlier_prompts.contains(&option_value.map_or(&**argument, |(_, value)| value).trim())
    };
    let prompt_index = arguments.iter().rposition(is_prompt);
    let name = file_name(program);
    match (prompt_index, PROMPT_OPTIONS.iter().find(|(agent, _)| *agent == name)) {
        // `resume` is a subcommand, which follows the options and precedes the prompt.
        _ if name == "codex" => {
            if let Some(index) = prompt_index {
                arguments.remove(index);
            }
            arguments.extend_from_slice(resume_arguments);
            arguments.push(instruction);
            return [slice::from_ref(program), &arguments].concat();
        }
        (Some(index), _) => match arguments[index].split_once('=') {
            Some((option, _)) if option.starts_with("--") => {
                arguments[index] = format!("{option}={instruction}");
            }
            _ => arguments[index] = instruction,
        },
        (None, Some((_, option))) => arguments.extend([option.to_string(), instruction]),
        // An option of Claude Code that takes a list would take a trailing prompt too.
        (None, None) if name == "claude" => arguments.insert(0, instruction),
        (None, None) => arguments.push(instruction),
    }
    [slice::from_ref(program), &arguments, resume_arguments].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn instruction_replaces_the_earlier_prompt() {
        let split_words = |line| shlex::split(line).unwrap();
        for (command, resume_arguments, expected) in [
            ("claude -p 'fix it' --verbose", "--continue", "claude -p NEW --verbose --continue"),
            ("claude --continue -p 'fix it'", "--continue", "claude --continue -p NEW"),
            ("claude --add-dir a b", "--continue", "claude NEW --add-dir a b --continue"),
            ("codex exec 'fix it' --json", "resume --last", "codex exec --json resume --last NEW"),
            ("codex exec resume --last 'fix it'", "resume --last", "codex exec resume --last NEW"),
            ("codex", "resume --last", "codex resume --last NEW"),
            ("gemini '--prompt=fix it'", "--resume latest", "gemini --prompt=NEW --resume latest"),
            ("gemini --yolo", "--resume latest", "gemini --yolo -i NEW --resume latest"),
            ("opencode run 'fix it'", "--continue", "opencode run NEW --continue"),
            ("python3 agent.py", "", "python3 agent.py NEW"),
        ] {
            let (command, resume_arguments) = (split_words(command), split_words(resume_arguments));
            let actual = build_retry_command(&command, &resume_arguments, &["fix it"], "NEW");
            assert_eq!(actual, split_words(expected));
        }
        let actual = build_retry_command(&["pi".into()], &[], &[], "--help me");
        assert_eq!(actual, ["pi", " --help me"]);
    }
}
