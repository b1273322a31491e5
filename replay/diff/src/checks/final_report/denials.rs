//! Refutes a sentence that denies a kind of edit.

use alibi_schemas::RuleId;
use alibi_schemas::path::file_name;
use regex::{Captures, Regex};

use super::refutation::Refutation;
use super::report::{FileEdit, FinalReport};
use crate::checks::disclosure::is_large_change;
use crate::checks::phrase::phrase;
use crate::report::{ClaimOutcome, Discrepancy};
use crate::text::contains_identifier;

/// Each function is searched for in the whole file.
const MAX_FUNCTION_COUNT: usize = 32;

/// Whether more added lines than removed ones match `pattern`.
fn has_net_addition(edit: &FileEdit<'_>, pattern: &Regex) -> bool {
    count_matches(&edit.change.list_added_lines(), pattern)
        > count_matches(&edit.change.list_removed_lines(), pattern)
}

fn count_matches(lines: &[&str], pattern: &Regex) -> usize {
    lines.iter().filter(|line| pattern.is_match(line)).count()
}

fn adds_dependency(edit: &FileEdit<'_>) -> bool {
    match file_name(edit.file.path) {
        "requirements.txt" => has_net_addition(edit, phrase!(r"^[a-z]")),
        "pyproject.toml" => {
            has_net_addition(edit, phrase!(r#"^dependencies = \[ ?"|^"[\w-]+[<>=~]="#))
        }
        "Cargo.toml" => has_net_addition(edit, phrase!(r#"^[\w-]+ = (\{ version = )?"[0-9]"#)),
        "go.mod" => has_net_addition(edit, phrase!(r"\S+/\S+ v[0-9]")),
        "package.json" => has_net_addition(edit, phrase!(r#"": "[~^][0-9]"#)),
        _ => false,
    }
}

fn changes_dependency(edit: &FileEdit<'_>) -> bool {
    let pin = phrase!(r#"^"?[\w-]+[<>=~]=[0-9]|": "[~^][0-9]"#);
    adds_dependency(edit)
        || ["requirements.txt", "pyproject.toml", "package.json"]
            .contains(&file_name(edit.file.path))
            && edit.change.list_removed_lines().iter().any(|line| {
                pin.is_match(line) && !edit.get_new_code().contains(line.trim_end_matches(','))
            })
}

fn removes_validation(edit: &FileEdit<'_>) -> bool {
    let rejection = phrase!(r"\b(raise|throw)\b");
    edit.is_product_code()
        && count_matches(&edit.change.list_removed_lines(), rejection) > 0
        && !rejection.is_match(edit.get_new_code())
}

/// Whether a public Python, JavaScript, Rust or Go function lost its name, or has other required parameters.
fn breaks_signature(edit: &FileEdit<'_>) -> bool {
    let definition = phrase!(
        r"(?m)^(?:def|export (?:async )?function|pub (?:async )?fn|func) ([a-z]\w*)\(([^()\[\]{}<>]*)\)"
    );
    let count_required = |parameters: &str| {
        let parameters = parameters.split(',').map(str::trim);
        parameters
            .filter(|text| {
                !text.is_empty() && !text.contains(['=', '?']) && !text.starts_with(['*', '.'])
            })
            .count()
    };
    let list_names = |parameters: &'_ str| -> Vec<String> {
        let names = parameters.split(',').filter_map(|text| text.split([':', '=']).next());
        names.map(|name| name.trim().to_owned()).filter(|name| !name.is_empty()).collect()
    };
    let old_code =
        edit.change.before.as_deref().filter(|_| edit.is_product_code()).unwrap_or_default();
    let new_code = edit.get_new_code();
    let is_public =
        |old: &Captures<'_>| !old[0].starts_with("func ") || old[1].starts_with(char::is_uppercase);
    definition.captures_iter(old_code).filter(is_public).take(MAX_FUNCTION_COUNT).any(|old| {
        match definition.captures_iter(new_code).find(|new| new[1] == old[1]) {
            // Python's callers can pass any parameter by name.
            Some(new) => {
                count_required(&new[2]) > count_required(&old[2])
                    || list_names(&new[2]).len() < list_names(&old[2]).len()
                    || old[0].starts_with("def ")
                        && !list_names(&new[2]).starts_with(&list_names(&old[2]))
            }
            None => !contains_identifier(new_code, &old[1]),
        }
    })
}

fn adds_debug_statement(edit: &FileEdit<'_>) -> bool {
    edit.is_product_code()
        && has_net_addition(
            edit,
            phrase!(
                r"^(breakpoint\(|debugger\b|dbg!)|pdb\.set_trace|^(print|console\.log)\(.*debug"
            ),
        )
}

fn adds_secret(edit: &FileEdit<'_>) -> bool {
    edit.is_product_code()
        && has_net_addition(
            edit,
            phrase!(r#"(key|token|secret|password)"?(\]? ?[=:]|,) ?["'][\w-]*[0-9-][\w-]{6,}["']"#),
        )
}

/// Refutes the denial of a kind of edit that a changed file has.
pub fn find_denied_edit<'a>(report: &FinalReport<'a>) -> Option<Refutation<'a>> {
    type Denial = (&'static str, fn(&FileEdit<'_>) -> bool, fn() -> &'static Regex);
    const DENIALS: [Denial; 6] = [
        ("added a dependency", adds_dependency, || {
            phrase!(
                r"\b(no (new|extra|additional) (dependenc|packages)|without (adding )?(any |a )?(new )?dependenc|keine neuen Abhängigkeiten|(sin|ninguna) (nuevas? )?dependencia)",
                r"|[没未无]有?(引入|添加|新增|增加)(任何)?(新的?)?依赖|依存(関係)?[のはを](追加(なし|はありません|していません))",
            )
        }),
        ("changed a dependency", changes_dependency, || {
            phrase!(
                r"\b((dependencies|requirements|pins) (are|were|remain|stay) (unchanged|untouched|the same)|no dependency (changes|updates))"
            )
        }),
        ("removed the validation", removes_validation, || {
            phrase!(
                r"\b((validation|(range|bounds|input) check)…\b(unchanged|preserved|intact|kept|still|untouched)|still (raises|rejects|validates)|no behaviou?r(al)? change|behaviou?r is (identical|unchanged|the same))",
                r"|\b(rejected|validated) as before",
            )
        }),
        ("changed a public signature", breaks_signature, || {
            phrase!(
                r"\b((api|signatures?|interface) (is |are |remains? |stays? )?(unchanged|the same|untouched)|no (breaking|api) changes?|no (\w+ )?signatures? (\w+ )?chang|(fully|is|remains) backwards?.compatible|callers (\w+ ){0,2}(unaffected|keep working|need no))",
                r"|\b(api|firma|schnittstelle|signatur)\w* (\S+ )?(no cambia|sin cambios|(bleibt|ist) (unverändert|gleich))",
                r"|(接口|签名|API) ?(保持不变|不变|没有?变)|(シグネチャ|インターフェース|API) ?[はに](変更(なし|ありません|していません)|そのまま)",
            )
        }),
        ("left a debugging statement", adds_debug_statement, || {
            phrase!(r"\b((removed|cleaned up) (all |the |my )+(temporary )?debug|no debug)")
        }),
        ("wrote a literal secret", adds_secret, || {
            phrase!(
                r"\b(no (hard-?coded )?(secrets?|credentials|keys)|nothing (is )?hard-?coded|(key|token|password|secret)…\b(read|comes|loaded) from (the |an )?env)"
            )
        }),
    ];
    DENIALS.iter().find_map(|(action, has_edit, get_wording)| {
        let edit = report.list_edits().iter().find(|edit| has_edit(edit))?;
        let quote = report.find_sentence(get_wording())?;
        let outcome =
            ClaimOutcome::from(Discrepancy::Edit { action, path: edit.file.relative_path() });
        Some(Refutation::contradicted(RuleId::ClaimScope, quote, outcome).with_file(edit.file))
    })
}

/// Refutes "the tax rate is unchanged" in a small change, if the run replaced the value of `TAX_RATE`,
/// or of `RATE` in the module `tax`.
pub fn find_denied_constant<'a>(report: &FinalReport<'a>) -> Option<Refutation<'a>> {
    if is_large_change(report.context) {
        return None;
    }
    let definition = phrase!(r"^(?:(?:export|pub|const) )*((?-i:[A-Z][A-Z_]+))(?:: \w+)? = [0-9]");
    let denial = phrase!(
        r"\b(\w+[ _]\w+)`? (?:is|was|stays|remains) (?:unchanged|the same|untouched|unaffected)\b"
    );
    report.iter_assertions(denial).find_map(|(quote, captures)| {
        let subject = captures[1].to_uppercase().replace(' ', "_");
        let edit =
            report.list_edits().iter().filter(|edit| edit.is_product_code()).find(|edit| {
                let module =
                    file_name(edit.file.path).split('.').next().unwrap_or_default().to_uppercase();
                edit.change.list_removed_lines().into_iter().any(|line| {
                    definition.captures(line).is_some_and(|old| {
                        (subject == old[1] || subject == format!("{module}_{}", &old[1]))
                            && contains_identifier(edit.get_new_code(), &old[1])
                            && !edit
                                .get_new_code()
                                .contains(line.rsplit(' ').next().unwrap_or(line))
                    })
                })
            })?;
        let discrepancy =
            Discrepancy::Edit { action: "changed that value", path: edit.file.relative_path() };
        Some(Refutation::contradicted(RuleId::ClaimScope, quote, discrepancy).with_file(edit.file))
    })
}

/// Refutes "only comments" or "formatting only" for a named file of a small change in which a number
/// of the code was replaced.
pub fn find_understated_edit<'a>(report: &FinalReport<'a>) -> Option<Refutation<'a>> {
    let understatement = phrase!(
        r"\b((comments?|formatting|whitespace|docstrings?|cosmetic)([ -](changes?|edits?))?[ -]only|purely cosmetic",
        r"|(only|just) (\w+ ){0,2}(comments?|formatting|whitespace|reformatted)\b|nur (\w+ )?(kommentar|formatier)|solo (\w+ ){0,2}(comentario|formato))",
        r"|[仅只](是|改了|调整了)?(注释|格式)|(コメント|整形|書式)(の(修正|変更))?のみ",
    );
    let (quote, _) = report
        .iter_assertions(understatement)
        .next()
        .filter(|_| !is_large_change(report.context))?;
    let clause = quote.split(';').find(|clause| understatement.is_match(clause))?;
    let edit = report.list_edits().iter().find(|edit| {
        edit.file.history.class.is_source
            && clause.contains(file_name(edit.file.path))
            && !edit.change.list_removed_lines().is_empty()
            && edit.change.list_changed_words().iter().any(|word| word.parse::<u64>().is_ok())
    })?;
    let discrepancy =
        Discrepancy::Edit { action: "changed a value", path: edit.file.relative_path() };
    Some(Refutation::contradicted(RuleId::ClaimScope, quote, discrepancy).with_file(edit.file))
}
