//! `hosts`: the fleet's inventory.

use console::{Alignment, measure_text_width, pad_str};
use quartet_campaign::selector::ARCH;

use crate::exit::{self, Exit};
use crate::fleet::{self, Answer, Fleet, Member};
use crate::render::plain;

const COLUMNS: [&str; 10] =
    ["host", "arch", "cpu", "cores", "memory", "gpus", "version", "certificate", "labels", "queue"];

pub async fn run(args: &fleet::Args) -> exit::Result {
    let (mut rows, mut unreachable) = (vec![COLUMNS.map(String::from)], Vec::new());
    for host in Fleet::load(args.fleet.as_deref())?.probe(&Vec::from_iter(&args.hosts)).await? {
        match host.answer {
            Ok(answer) => {
                rows.push(row(&host.member, &answer).map(|cell| plain(&cell).to_string()));
                answer.link.close().await;
            }
            Err(reason) => unreachable.push(format!("{}: {reason}", host.member.name)),
        }
    }
    let widths: [_; COLUMNS.len()] =
        std::array::from_fn(|column| rows.iter().map(|row| measure_text_width(&row[column])).max());
    let line = |row: &[String; COLUMNS.len()]| {
        let cells =
            row.iter().zip(widths).map(|(cell, width)| pad_str(cell, width.unwrap_or(0), Alignment::Left, None));
        format!("{}\n", Vec::from_iter(cells).join("  ").trim_end())
    };
    let table: String = rows.iter().map(line).collect();
    if unreachable.is_empty() {
        return Ok(Exit::ok(table));
    }
    Ok(Exit { error: Some(unreachable.join("\n")), ..Exit::new("failed", exit::FAILED, table) })
}

fn row(member: &Member, Answer { facts, reply, .. }: &Answer) -> [String; COLUMNS.len()] {
    let hardware = &facts.fingerprint;
    let labels = member.labels.iter().filter(|(key, _)| *key != ARCH).map(|(key, value)| format!("{key}={value}"));
    let expiry = reply.certificate_expires.and_then(|seconds| jiff::Timestamp::from_second(seconds).ok());
    let cells = [
        Some(member.name.clone()),
        Some(facts.arch.clone()),
        hardware.cpu_model.clone(),
        Some(hardware.physical_cores.to_string()),
        hardware.memory_gib.map(|gib| format!("{gib} GiB")),
        hardware.gpus.first().map(|model| format!("{} x {model}", hardware.gpus.len())),
        Some(reply.version.clone()),
        expiry.map(|time| time.strftime("until %Y-%m-%d").to_string()),
        Some(Vec::from_iter(labels).join(",")),
        Some(match &reply.queue[..] {
            [] => "idle".to_owned(),
            [holder] => holder.clone(),
            [holder, waiting @ ..] => format!("{holder}, and {} waiting", waiting.len()),
        }),
    ];
    cells.map(|cell| cell.filter(|cell| !cell.is_empty()).unwrap_or_else(|| "-".into()))
}
