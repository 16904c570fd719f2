//! The terminal report. The verdict comes last, where the eye is when a command ends.

use console::{Alignment, Style, measure_text_width, pad_str};
use quartet_campaign::report::Report;
use quartet_campaign::study::Study;

use super::escape::one_line;
use super::summary::{self, Headline, Tone};
use super::tables::{Kind, Table, Tables};

const MOST_ROWS: usize = 50;
const MOST_NOTES: usize = 8;
const WIDTH: usize = 100;

pub(super) fn render(report: &Report, study: &Study, colour: bool) -> String {
    let base = Style::new().force_styling(colour);
    let mut footnotes = summary::footnotes(study);
    let hidden = footnotes.split_off(footnotes.len().min(MOST_NOTES)).len();
    let tables = Tables::new(report, study, &footnotes, MOST_ROWS);
    let mut sections = Vec::from_iter(tables.all().iter().map(|each| table(each, &base)));

    let numbered = (1..).zip(&footnotes).map(|(number, note)| paragraph(&format!("[{number}] "), note.text));
    let more = (hidden > 0).then(|| format!("… and {hidden} more warnings, which the html report lists."));
    let remarks = more.into_iter().chain(summary::remarks(report, study, MOST_NOTES));
    sections.push(numbered.chain(remarks.map(|remark| paragraph("· ", &remark))).collect());

    sections.extend(summary::setbacks(report).map(|(host, fate, failure)| {
        let title = toned(&base, Tone::Bad).apply_to(format!("{} {fate}:", one_line(host)));
        format!("{title} {}\n", failure.trim_end().replace('\n', "\n    "))
    }));
    sections.push(report.advice.iter().map(|advice| paragraph("→ ", advice)).collect());

    let Headline { word, tone, sentence, setting } = Headline::of(report, study);
    let word = toned(&base, tone).bold().apply_to(word);
    sections.push(format!("{word}: {sentence}\n{}\n", base.dim().apply_to(setting)));
    sections.retain(|section| !section.is_empty());
    sections.join("\n")
}

fn toned(base: &Style, tone: Tone) -> Style {
    match tone {
        Tone::Good => base.clone().green(),
        Tone::Bad => base.clone().red().bold(),
        Tone::Open => base.clone().yellow(),
    }
}

fn table(table: &Table, base: &Style) -> String {
    let titles = Vec::from_iter(table.columns.iter().map(|column| column.0.to_owned()));
    let body =
        Vec::from_iter(table.lines.iter().map(|line| Vec::from_iter(line.cells.iter().map(|cell| one_line(cell)))));
    let width = |column: usize| body.iter().chain([&titles]).map(|cells| measure_text_width(&cells[column])).max();
    let widths = Vec::from_iter((0..titles.len()).filter_map(width));
    let lay_out = |cells: &[String], tone: Option<Tone>| {
        let padded = cells.iter().zip(&table.columns).zip(&widths).map(|((cell, &(_, kind)), &width)| {
            let cell =
                pad_str(cell, width, if kind == Kind::Figure { Alignment::Right } else { Alignment::Left }, None);
            match tone.filter(|_| kind == Kind::Verdict) {
                Some(tone) => toned(base, tone).apply_to(cell).to_string(),
                None => cell.into_owned(),
            }
        });
        Vec::from_iter(padded).join("  ").trim_end().to_owned()
    };
    let mut text = table.title.map(|title| format!("{}\n", base.clone().bold().apply_to(title))).unwrap_or_default();
    text += &format!("{}\n", base.clone().dim().apply_to(lay_out(&titles, None)));
    for (line, cells) in table.lines.iter().zip(&body) {
        let marks: String = line.marks.iter().map(|number| format!(" [{number}]")).collect();
        text += &format!("{}{marks}\n", lay_out(cells, line.tone));
    }
    text + &String::from_iter(table.captions.iter().map(|caption| paragraph("", caption)))
}

/// Wraps `text` with a hanging indent.
fn paragraph(bullet: &str, text: &str) -> String {
    let indent = " ".repeat(measure_text_width(bullet));
    let options = textwrap::Options::new(WIDTH).initial_indent(bullet).subsequent_indent(&indent).break_words(false);
    textwrap::fill(&one_line(text), options.word_splitter(textwrap::WordSplitter::NoHyphenation)) + "\n"
}
