//! The page's head, its toolbar, and the order of its sections.

use std::io::Write;

use alibi_schemas::Severity;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use sha2::{Digest, Sha256};

use super::files::write_changed_files;
use super::findings::{MAX_FINDING_COUNT, list_cited_seqs, write_findings};
use super::network::write_network;
use super::network_summary::NetworkSummary;
use super::overview::{render_facts, render_metadata};
use super::text::sanitize_text;
use super::timeline::{write_processes, write_timeline};
use super::transcript::write_transcript;
use super::writer::PageWriter;
use crate::context::ExportContext;
use crate::error::Result;
use crate::file_diff::FileDiffer;

const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = include_str!("page.js");

pub fn write_html(context: &ExportContext, output: &mut impl Write) -> Result<()> {
    let page = &mut PageWriter::new(output);
    let notable_count = context.list_notable_findings().count();
    // The report's findings are sorted by severity, so the notable ones are a prefix.
    let findings = &context.report().findings[..notable_count.min(MAX_FINDING_COUNT)];
    let serious_count =
        context.report().findings.partition_point(|finding| finding.severity >= Severity::Medium);
    let steps = context.list_steps();
    let differ = &mut FileDiffer::new(context)?;
    let changed_files = differ.list_changed_files();
    let network = NetworkSummary::from_context(context)?;
    let run_label = sanitize_text(context.summary.label());

    page.write_markup(html! { (DOCTYPE) })?;
    page.write_tags("<html lang=\"en\">")?;
    page.write_markup(render_head(&run_label))?;
    page.write_tags("<body>")?;
    page.write_markup(render_toolbar([serious_count, changed_files.len(), network.hosts.len()]))?;
    page.write_tags("<main>")?;
    page.write_markup(html! {
        p.muted { "alibi report on the run " strong { (run_label) } }
        h1 class=(context.conclusion_name()) { (sanitize_text(&context.format_conclusion())) }
    })?;
    page.write_section("facts", "Facts", |page| page.write_markup(render_facts(context)))?;
    page.write_section("findings", "Findings", |page| {
        write_findings(page, context, findings, &steps, differ)
    })?;
    page.write_section("files", "Changed files", |page| {
        write_changed_files(page, context, &changed_files, differ)
    })?;
    page.write_section("network", "Network", |page| write_network(page, context, network))?;
    page.write_section("transcript", "Transcript and evidence", |page| {
        write_transcript(page, context, &steps, findings)
    })?;
    page.write_section("record", "Record", |page| {
        page.write_markup(render_metadata(context))?;
        write_processes(page, context)?;
        write_timeline(page, context, &list_cited_seqs(findings))
    })?;
    page.write_tags("</main>")?;
    page.write_markup(html! { script { (PreEscaped(SCRIPT)) } })?;
    page.write_tags("</body></html>\n")
}

fn render_head(run_label: &str) -> Markup {
    let [style_hash, script_hash] =
        [STYLE, SCRIPT].map(|text| STANDARD.encode(Sha256::digest(text)));
    let policy = format!(
        "default-src 'none'; style-src 'sha256-{style_hash}'; script-src 'sha256-{script_hash}'; \
         base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
    );
    html! {
        head {
            meta charset="utf-8";
            meta http-equiv="Content-Security-Policy" content=(policy);
            meta name="viewport" content="width=device-width, initial-scale=1";
            title { "alibi: " (run_label) }
            style { (PreEscaped(STYLE)) }
        }
    }
}

/// The script shows the controls, which do nothing without it.
fn render_toolbar([finding_count, file_count, host_count]: [usize; 3]) -> Markup {
    html! {
        header {
            nav aria-label="Sections" {
                a href="#facts" { "Facts" }
                a href="#findings" { "Findings " span.count { (finding_count) } }
                a href="#files" { "Files " span.count { (file_count) } }
                a href="#network" { "Network " span.count { (host_count) } }
                a href="#transcript" { "Transcript" }
                a href="#record" { "Record" }
            }
            div #controls role="search" hidden {
                output #match-count aria-live="polite" {}
                input #search type="search" placeholder="Search (press /)" aria-label="Search the report"
                    autocomplete="off" spellcheck="false";
                button #theme type="button" { "Light/dark" }
            }
        }
    }
}
