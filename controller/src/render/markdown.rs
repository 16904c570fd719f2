//! A comment for a pull request, short enough for a forge to accept.

use quartet_campaign::report::Report;
use quartet_campaign::study::Study;

use super::escape::{code_span, fence};
use super::summary::{self, Headline, Tone};
use super::tables::{Kind, Line, Table, Tables};

const MOST_ROWS: usize = 40;
const MOST_NOTES: usize = 8;

pub(super) fn render(report: &Report, study: &Study) -> String {
    let Headline { word, tone, sentence, setting } = Headline::of(report, study);
    let sign = match tone {
        Tone::Good => "✅",
        Tone::Bad => "❌",
        Tone::Open => "❔",
    };
    let mut sections = vec![format!("### {sign} {word}: {sentence}\n\n{setting}\n")];
    sections.extend(summary::setbacks(report).take(MOST_NOTES).map(|(host, fate, failure)| {
        let fence = fence(&failure, 3);
        format!("{} {fate}:\n\n{fence}text\n{}\n{fence}\n", code_span(host), failure.trim_end())
    }));
    let mut footnotes = summary::footnotes(study);
    footnotes.truncate(MOST_NOTES);
    sections.extend(Tables::new(report, study, &footnotes, MOST_ROWS).all().iter().map(table));
    sections.push((1..).zip(&footnotes).map(|(number, note)| format!("{number}. {}\n", prose(note.text))).collect());
    let remarks = summary::remarks(report, study, MOST_NOTES);
    sections.push(report.advice.iter().chain(&remarks).map(|remark| format!("- {}\n", prose(remark))).collect());
    sections.retain(|section| !section.is_empty());
    sections.join("\n")
}

fn table(table: &Table) -> String {
    let join = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
    let rule = |kind| if kind == Kind::Figure { "--:" } else { ":--" }.to_owned();
    let line = |line: &Line| {
        let mut cells = Vec::from_iter(line.cells.iter().zip(&table.columns).map(|(cell, column)| match column.1 {
            Kind::Name => code_span(cell).replace('|', "\\|"),
            Kind::Verdict if line.tone != Some(Tone::Good) => format!("**{cell}**"),
            Kind::Verdict | Kind::Figure => cell.trim().to_owned(),
        }));
        cells[0].extend(line.marks.iter().map(|number| format!(" <sup>{number}</sup>")));
        join(cells)
    };
    let mut text = join(table.columns.iter().map(|column| column.0.to_owned()).collect());
    text += &join(table.columns.iter().map(|column| rule(column.1)).collect());
    text.extend(table.lines.iter().map(line));
    text.extend(table.captions.iter().map(|caption| format!("\n{caption}\n")));
    match table.title {
        Some(title) => format!("<details><summary>{title}</summary>\n\n{text}\n</details>\n"),
        None => text,
    }
}

/// A sentence whose backticks mark code. Any other word that a forge might act on becomes code too.
fn prose(sentence: &str) -> String {
    let word = |word: &str| {
        let core = word.trim_end_matches(['.', ',', ':', ';']);
        let harmless =
            core.chars().all(|c| c.is_alphanumeric() || "'\"(),%-+/=.".contains(c)) && !core.contains("www.");
        if harmless { word.to_owned() } else { code_span(core) + &word[core.len()..] }
    };
    let mut text = String::new();
    for (index, piece) in sentence.split('`').enumerate().filter(|(_, piece)| !piece.is_empty()) {
        let piece =
            if index % 2 == 1 { code_span(piece) } else { Vec::from_iter(piece.split(' ').map(word)).join(" ") };
        // Two spans that touched would merge their backticks into a different fence.
        if text.ends_with('`') && piece.starts_with('`') {
            text.push(' ');
        }
        text += &piece;
    }
    text
}
